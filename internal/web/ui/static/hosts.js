// The machines that run jobs, their pools, the queue, and delivery to a SIEM.
import { h, fill, code, foreign, setTitle } from './lib/dom.js';
import { icon } from './lib/icons.js';
import { get } from './lib/api.js';
import { ago, bytes, count, elapsed, number } from './lib/format.js';
import { empty, keepFresh, load } from './lib/states.js';
import { badge, card, figures, heading, notice, table } from './lib/widgets.js';
import { jobList } from './job/summary.js';

const REFRESH_MS = 3000;

function meter(label, { used, total }, format, note) {
  const share = total ? Math.min(1, used / total) : 0;
  return h('div.meter', { 'data-tone': share >= 0.9 ? 'warn' : 'busy' },
    h('div.meter-text', h('strong', label), h('span.muted', total ? `${format(used)} of ${format(total)}` : `${format(used)}, with no limit`)),
    h('div.meter-track', { 'aria-hidden': 'true' }, h('i', { style: { width: `${100 * share}%` } })),
    note && h('span.sub', note));
}

const poolTable = (pools) => table('Pools', [
  { title: 'Image', cell: (pool) => code(pool.image) },
  { title: 'Size', cell: (pool) => `${count(pool.cpus, 'CPU')}, ${bytes(pool.memory_bytes)} of memory, ${bytes(pool.disk_bytes)} of disk` },
  { title: 'Warm', kind: 'number', cell: (pool) => number(pool.warm) },
  { title: 'Spare', kind: 'number', cell: (pool) => number(pool.spare) },
  { title: 'Starting', kind: 'number', cell: (pool) => number(pool.starting) },
], pools);

function away(host) {
  const jobs = host.running.length > 0 && [h('h3.card-part', 'Running'), jobList(host.running)];
  return card({ title: [icon('server'), foreign(host.name), badge('bad', icon('alert'), 'Away')], aside: about(host) },
    h('p.card-none', host.seen_at ? ['It last reported ', ago(host.seen_at), '.'] : 'It has never connected.'), jobs);
}

const about = (host) => h('span.muted', foreign([host.arch, ...host.labels, `${host.backend} ${host.version}`.trim()].filter(Boolean).join(', ')));

function runner(host) {
  if (host.away) return away(host);
  const state = host.ready ? badge('good', icon('check'), 'Ready') : badge('warn', icon('clock'), 'Starting');
  return card({ title: [icon('server'), foreign(host.name), state], aside: about(host) },
    h('div.card-body.stack',
      host.emulated && notice('warn', 'alert', h('strong', 'This host emulates its VMs. '), 'That is slow, and no security boundary.'),
      h('div.meters',
        meter('Jobs', host.slots, number),
        meter('CPUs', host.cpus, number),
        meter('Memory', host.memory_bytes, bytes),
        meter('Disk', host.disk_bytes, bytes, `Room for a job of ${bytes(host.room_bytes)}`))),
    h('h3.card-part', 'Running'),
    host.running.length ? jobList(host.running) : h('p.card-none', 'No job is running.'),
    h('h3.card-part', 'Pools'),
    host.pools.length ? poolTable(host.pools) : h('p.card-none', 'No VM is waiting for a job. The setting vm.warm keeps some ready.'));
}

function delivery({ error, failing, behind }) {
  if (error) return [badge('bad', icon('alert'), failing ? 'Failing' : 'Lines missing'), h('span.sub', foreign(error))];
  return behind ? badge('busy', icon('clock'), 'Sending') : badge('good', icon('check'), 'Up to date');
}

const siemTable = (destinations) => table('Delivery to a SIEM', [
  { title: 'Name', cell: (d) => foreign(d.name) },
  { title: 'State', cell: delivery },
  { title: 'Delivered', cell: (d) => (d.delivered_at ? ago(d.delivered_at) : 'Never') },
  { title: 'Behind', kind: 'number', cell: (d) => count(d.behind, 'entry', 'entries') },
], destinations, (d) => d.error && 'bad');

function draw({ hosts, queue, siem }) {
  return [
    figures([
      ['Running', number(hosts.reduce((n, host) => n + host.running.length, 0))],
      ['Queued', number(queue.queued)],
      ['Waiting for other jobs', number(queue.blocked)],
      ['Longest wait', queue.oldest_at ? elapsed(queue.oldest_at) : '–'],
    ]),
    hosts.length ? hosts.map(runner) : h('div.card', empty('server', 'No hosts', 'No worker has been added or has connected yet.')),
    siem.length > 0 && card({ title: 'Delivery to a SIEM' }, siemTable(siem)),
  ];
}

export function show(main) {
  setTitle('Hosts');
  const body = h('div.stack');
  const fetchHosts = () => get('hosts');
  fill(main, heading('Hosts', 'Where jobs run, and how much room is left.'), body);
  load(body, fetchHosts, draw);
  keepFresh(body, REFRESH_MS, fetchHosts, draw);
}
