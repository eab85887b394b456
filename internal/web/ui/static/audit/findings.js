// What is worth a security team's notice.
import { foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { pager } from '../lib/filters.js';
import { ago, count, words } from '../lib/format.js';
import { empty } from '../lib/states.js';
import { badge, card, table } from '../lib/widgets.js';
import { caveat, coverage } from './coverage.js';
import { HOST, PERIOD, REPOSITORY, downloads, question, recordCell } from './question.js';

const ROUTE = 'audit/findings';

const KINDS = {
  denied_egress: { label: 'Denied egress', tone: 'bad', icon: 'ban' },
  first_seen_host: { label: 'First-seen host', tone: 'busy', icon: 'globe' },
  upload_over_budget: { label: 'Large upload', tone: 'warn', icon: 'up' },
  full_cpu: { label: 'Full CPU', tone: 'warn', icon: 'server' },
  damaged_record: { label: 'Damaged record', tone: 'bad', icon: 'seal' },
};

const FIELDS = [
  { name: 'kind', label: 'Kind', options: { '': 'Any', ...Object.fromEntries(Object.entries(KINDS).map(([kind, { label }]) => [kind, label])) } },
  HOST,
  REPOSITORY,
  ...PERIOD,
];

function kindBadge({ kind }) {
  const { label = words(kind), tone = 'plain', icon: name = 'info' } = KINDS[kind] ?? {};
  return badge(tone, icon(name), label);
}

/** Lists findings. Those of one job need no column for it. */
export function findingTable(findings, { ofOneJob = false } = {}) {
  return table('Findings', [
    { title: 'Kind', kind: 'tight', cell: kindBadge },
    { title: 'Finding', cell: (finding) => foreign(finding.message) },
    !ofOneJob && { title: 'Job', kind: 'third', cell: (finding) => recordCell(finding, 'network') },
    { title: 'When', kind: 'number', cell: (finding) => ago(finding.time) },
  ].filter(Boolean), findings);
}

function draw({ findings, next, coverage: covered }, query) {
  return [
    coverage(covered),
    card({ title: count(findings.length, 'finding') + (next ? ', and more' : ''), aside: downloads(ROUTE, query) },
      findings.length ? findingTable(findings) : empty('seal', 'No findings', caveat(covered)),
      pager('cursor', next)),
  ];
}

export const findingsView = () => question({ view: 'findings', route: ROUTE, verb: 'Filter', fields: FIELDS, draw });
