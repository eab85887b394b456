// What an attempt reached and tried to reach, as the host saw it.
import { h, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { withQuery } from '../lib/api.js';
import { bytes, capital, count, number } from '../lib/format.js';
import { me } from '../lib/session.js';
import { empty, load, loading } from '../lib/states.js';
import { badge, card, copyButton, figures, notice, table } from '../lib/widgets.js';
import { hostName, whenNetworkChanges } from './hosts.js';
import { legend, networkChart } from './network-chart.js';
import { stepName } from './steps.js';

export const verdictBadge = (verdict) => (verdict === 'denied' ? badge('bad', icon('ban'), 'Denied') : badge('good', icon('check'), 'Allowed'));

/** Links to the audit, for those who may use it. */
const audited = (query, content) => (me.audits ? h('a', { href: withQuery('/audit', query), title: 'Find the other jobs that did the same' }, content) : content);

function why(host) {
  if (host.verdict === 'denied') return capital(host.explanation);
  const sight = host.unseen ? 'Not inspected: the host saw only where it went' : host.inspected && `Inspected: ${count(host.requests, 'request')}`;
  return [host.rule ? ['Rule ', code(host.rule)] : capital(host.explanation), sight && h('span.sub', sight), host.error && h('span.sub', foreign(host.error))];
}

function hostTable(hosts, steps) {
  const allowed = (cell) => (host) => host.verdict !== 'denied' && cell(host);
  return table('Hosts', [
    { title: 'Host', cell: (host) => (host.host ? audited({ host: host.host }, hostName(host)) : hostName(host)) },
    { title: 'Verdict', kind: 'tight', cell: (host) => verdictBadge(host.verdict) },
    { title: 'Why', cell: why },
    ...(steps.length ? [{ title: 'Steps', cell: (host) => host.steps.map((index, i) => [i > 0 && ', ', foreign(stepName(steps, index))]) }] : []),
    { title: 'Times', kind: 'number', cell: (host) => number(host.count) },
    { title: 'Sent', kind: 'number', cell: allowed((host) => bytes(host.bytes_up)) },
    { title: 'Received', kind: 'number', cell: allowed((host) => bytes(host.bytes_down)) },
  ], hosts, (host) => host.verdict === 'denied' && 'bad');
}

const refusedTable = (requests) => table('Refused requests', [
  { title: 'Request', cell: (r) => code(`${r.method} ${r.path}`) },
  { title: 'Host', cell: hostName },
  { title: 'Why', cell: (r) => capital(r.explanation) },
  { title: 'Times', kind: 'number', cell: (r) => number(r.count) },
], requests, () => 'bad');

const packageTable = (packages, steps) => table('Packages', [
  { title: 'Package', cell: (p) => audited({ view: 'exposure', package: `${p.name}@${p.version}` }, code(p.name)) },
  { title: 'Version', cell: (p) => code(p.version) },
  { title: 'Preset', cell: (p) => p.preset },
  { title: 'Step', cell: (p) => foreign(stepName(steps, p.step)) },
], packages);

const credentialTable = (credentials) => table('Credentials', [
  { title: 'Name', cell: (c) => code(c.name) },
  { title: 'Requests', kind: 'number', cell: (c) => number(c.requests) },
], credentials);

const whereToAllow = (pool) => (pool
  ? `The operator can add this to the pool ${pool}, under actions.pools in the daemon’s configuration. It then holds for every job of that pool.`
  : 'Add this to the job in .firebreak.yml. It takes effect once it is on the default branch, or approved.');

function draw({ network, steps, pool }) {
  const { totals, hosts, packages, credentials, allow } = network;
  const refused = network.refused_requests;
  const credentialCard = credentials.length > 0 && card({ title: 'Credentials', note: 'The host added these on the way out. The job never had them.' }, credentialTable(credentials));
  if (!hosts.length) return [h('div.card', empty('globe', 'No network activity', 'Nothing has left this job’s VM, and nothing has tried to.')), credentialCard];
  return [
    figures([
      ['Denials', number(totals.denials), totals.denials > 0 && 'bad'],
      ['Hosts allowed', number(totals.hosts)],
      ['Connections', number(totals.connections)],
      ['Packages', number(totals.packages)],
      ['Sent', bytes(totals.bytes_up)],
      ['Received', bytes(totals.bytes_down)],
    ]),
    network.left_out > 0 && notice('warn', 'info', `There was no room below for ${count(network.left_out, 'event')}. The totals and the record include them.`),
    network.timeline.length > 0 && card({ title: 'Activity', aside: legend() }, networkChart(network, steps)),
    card({ title: 'Hosts' }, hostTable(hosts, steps)),
    refused.length > 0 && card({ title: 'Refused requests' }, refusedTable(refused)),
    allow && card({ title: 'If the job should reach these', note: whereToAllow(pool) },
      h('div.card-body', h('div.snippet', h('pre', allow), copyButton(allow, 'Copy the rules')))),
    packages.length > 0 && card({ title: 'Packages' }, packageTable(packages, steps)),
    credentialCard,
  ];
}

export function networkTab(routes) {
  const element = h('div.stack', loading());
  let steps;
  let pool;
  const fetchData = async () => ({ network: await routes.get('network'), steps, pool });
  const update = whenNetworkChanges(() => load(element, fetchData, draw, { quiet: true }));
  return {
    element,
    update(job) {
      steps = job.shown.steps;
      pool = job.actions?.pool;
      update(job);
    },
  };
}
