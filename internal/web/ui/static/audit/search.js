// Search through the records.
import { h, code } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { pager } from '../lib/filters.js';
import { ago, bytes, count, number } from '../lib/format.js';
import { empty } from '../lib/states.js';
import { CONCLUSIONS } from '../lib/status.js';
import { badge, card, table } from '../lib/widgets.js';
import { caveat, coverage } from './coverage.js';
import { HOST, PERIOD, REPOSITORY, downloads, question, recordCell, recordURL } from './question.js';

const ROUTE = 'audit/search';

const FIELDS = [
  HOST,
  { name: 'verdict', label: 'Verdict', options: { '': 'Any', allowed: 'Allowed', denied: 'Denied' } },
  { name: 'package', label: 'Package', placeholder: 'name' },
  { name: 'version', label: 'Version', placeholder: 'Any' },
  { name: 'text', label: 'Text in the log', placeholder: 'Any' },
  { name: 'conclusion', label: 'Result', options: { '': 'Any', ...CONCLUSIONS } },
  REPOSITORY,
  { name: 'author', label: 'Author', placeholder: 'Login' },
  { name: 'commit', label: 'Commit', placeholder: 'Hash' },
  ...PERIOD,
];

export const hostUse = (use) => h('div.use', { 'data-tone': use.denied ? 'bad' : 'plain' }, icon(use.denied ? 'ban' : 'globe'), h('span', code(use.host),
  use.denied > 0 && h('strong.toned', ` ${number(use.denied)} denied`), use.allowed > 0 && h('span.muted', ` ${bytes(use.bytes_up)} sent`)));

export const packageUse = (use) => h('div.use', { 'data-tone': 'plain' }, icon('package'), h('span', code(`${use.name}@${use.version}`), h('span.muted', ` ${use.preset}`, use.doubt && `: ${use.doubt}`)));

const matched = (row) => [
  row.hosts?.map(hostUse),
  row.packages?.map(packageUse),
  (row.more_hosts || row.more_packages) && h('span.sub', 'and more'),
  row.log && h('div.use', { 'data-tone': 'plain' }, icon('list'), h('span', h('a', { href: `${recordURL(row)}#L${Number(row.log.line)}` }, `Line ${number(row.log.line)}`), ' ', code(row.log.text))),
];

function draw({ rows, next, coverage: covered }, query) {
  const columns = [
    { title: 'Job', cell: (row) => recordCell(row, row.hosts || row.packages ? 'network' : '') },
    rows.some((row) => row.hosts || row.packages || row.log) && { title: 'Matched', cell: matched },
    { title: 'Denials', kind: 'number', cell: (row) => (row.denials ? badge('bad', icon('ban'), number(row.denials)) : '0') },
    { title: 'Sent', kind: 'number', cell: (row) => bytes(row.bytes_up) },
    { title: 'Began', kind: 'number', cell: (row) => ago(row.began) },
  ].filter(Boolean);
  return [
    coverage(covered),
    card({ title: count(rows.length, 'job') + (next ? ', and more' : ''), aside: downloads(ROUTE, query) },
      rows.length ? table('Jobs that match', columns, rows) : empty('search', next ? 'Nothing so far' : 'Nothing found', next ? 'Older records have not been searched yet.' : caveat(covered)),
      pager('cursor', next)),
  ];
}

export const searchView = () => question({ route: ROUTE, verb: 'Search', fields: FIELDS, draw });
