// The append-only log: what people have done, which records were sealed, and what retention took.
import { h, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { get } from '../lib/api.js';
import { fromAddress, pager } from '../lib/filters.js';
import { count, moment, number } from '../lib/format.js';
import { empty, load } from '../lib/states.js';
import { badge, card, table } from '../lib/widgets.js';
import { recordURL } from './question.js';

const jobLink = (record) => h('a', { href: recordURL(record, 'record') }, code(record.job), record.attempt > 1 && `, attempt ${record.attempt}`);

function describe({ action, seal, removal }) {
  if (action) return { what: badge('busy', icon('user'), action.verb), who: foreign(action.actor), target: action.target && code(action.target), detail: action.detail && foreign(action.detail) };
  if (seal) return { what: badge('plain', icon('seal'), 'Sealed'), who: 'daemon', target: jobLink(seal), detail: h('span.muted', { title: seal.digest }, code(`${seal.digest.slice(0, 23)}…`)) };
  return { what: badge('warn', icon('archive'), 'Removed'), who: 'retention', target: jobLink(removal), detail: [`${removal.parts.join(', ')}: `, foreign(removal.reason)] };
}

function draw({ entries, size, next }) {
  const columns = [
    { title: 'Entry', kind: 'tight', cell: (row) => h('span.muted', number(row.index)) },
    { title: 'What', kind: 'tight', cell: (row) => row.what },
    { title: 'Who', cell: (row) => row.who },
    { title: 'To', cell: (row) => row.target },
    { title: 'Detail', cell: (row) => row.detail },
    { title: 'When', kind: 'number', cell: (row) => moment(row.time) },
  ];
  return card({ title: count(size, 'entry', 'entries'), note: 'Actions, seals and removals, in a Merkle log from which none can vanish unseen.' },
    entries.length ? table('The audit log', columns, entries.map((entry) => ({ ...entry, ...describe(entry) }))) : empty('seal', 'Nothing yet', 'The first job or action will be its first entry.'),
    pager('before', next));
}

export function actionsView() {
  const element = h('div.stack');
  load(element, () => get('audit/log', fromAddress(['before'])), draw);
  return element;
}
