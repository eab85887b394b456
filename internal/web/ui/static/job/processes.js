// The process tree, which alone of the record is the guest's own word.
import { h, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { count } from '../lib/format.js';
import { badge, card, notice, table } from '../lib/widgets.js';
import { stepName } from './steps.js';

const DEEPEST = 10;

/** Returns each process once, after its parent and with its depth. A guest can claim loops, repeats and any depth. */
function inTreeOrder(processes) {
  const children = Map.groupBy(processes, (p) => p.parent ?? 0);
  const ids = new Set(processes.map((p) => p.id));
  const rows = new Map();
  for (const root of [...processes.filter((p) => !ids.has(p.parent)), ...processes]) {
    for (const stack = [[root, 0]]; stack.length;) {
      const [process, depth] = stack.pop();
      if (rows.has(process)) continue;
      rows.set(process, { ...process, depth });
      for (const child of children.get(process.id)?.toReversed() ?? []) stack.push([child, depth + 1]);
      children.delete(process.id);
    }
  }
  return [...rows.values()];
}

const quoted = (word) => (/^[^\s'"]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export function processCard({ processes, method, missed, left_out: leftOut = 0 }, steps) {
  const columns = [
    { title: 'Command', cell: (p) => h('div.process', { style: { '--depth': Math.min(p.depth, DEEPEST) }, 'data-child': p.depth > 0 }, code((p.command ?? []).map(quoted).join(' ')), p.cut && '…') },
    { title: 'Step', kind: 'quarter', cell: (p) => foreign(stepName(steps, p.step)) },
    { title: 'PID', kind: 'number', cell: (p) => p.pid },
    { title: 'UID', kind: 'number', cell: (p) => p.uid },
  ];
  const element = card({ title: ['Processes', badge('warn', icon('alert'), 'The guest’s claim')] },
    h('div.card-body', notice('warn', 'eyeOff', h('strong', 'The host did not see this. '), 'The job is root in its VM, and can forge or hide any of it. The seal proves only that the guest said so.',
      method === 'polling' && ' It looked only now and then, and so missed most of the short-lived.')),
    processes.length ? table('Processes that the guest claims to have run', columns, inTreeOrder(processes)) : h('p.card-none', 'The guest has named no process.'),
    missed + leftOut > 0 && h('p.card-foot.muted', `${count(missed + leftOut, 'more process', 'more processes')} not listed.`));
  element.classList.add('claim');
  return element;
}
