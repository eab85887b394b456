// The files that a job kept. They are only ever downloaded, and never shown.
import { h, fill, code } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { bytes, count, number } from '../lib/format.js';
import { empty, load } from '../lib/states.js';
import { card, downloadLink, facts, notice, table } from '../lib/widgets.js';

const PAGE = 200;

export function artifactsTab(routes) {
  const element = h('div.stack');
  let shown;

  function draw({ files, total, bytes: size, next }, from, totals) {
    const turn = (label, to) => h('button.button', { type: 'button', onclick: () => page(to, totals) }, label);
    const columns = [
      { title: 'File', cell: (file) => h('a.use', { href: routes.url('artifacts/file', { index: file.index }), download: true }, icon('download'), code(file.name)) },
      { title: 'Size', kind: 'number', cell: (file) => bytes(file.size) },
    ];
    return [
      notice('plain', 'shield', 'The job made these files. Trust them no more than its code.'),
      card({ title: `${count(total, 'file')}, ${bytes(size)}`, aside: downloadLink(routes.url('artifacts.tar'), 'Download all') },
        table('Artifacts', columns, files.map((file, i) => ({ ...file, index: from + i }))),
        total > files.length && h('div.card-foot', from > 0 && turn('Previous', Math.max(0, from - PAGE)), h('span.muted', `${number(from + 1)}–${number(from + files.length)}`), next && turn('Next', next))),
      h('div.card', facts([['Archive', bytes(totals.bytes)], ['SHA-256', code(totals.sha256)]])),
    ];
  }

  const page = (from, totals) => load(element, () => routes.get('artifacts', { from, limit: PAGE }), (data) => draw(data, from, totals));

  return {
    element,
    update({ shown: { artifacts, outcome } }) {
      if (artifacts && !shown) page(0, artifacts);
      if (!artifacts) fill(element, h('div.card', empty('package', outcome ? 'No artifacts' : 'No artifacts yet', 'The files that a job lists under “artifacts” are kept after its last step.')));
      shown = artifacts;
    },
  };
}
