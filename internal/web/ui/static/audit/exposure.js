// Which jobs had a package, and what each did afterwards.
import { h, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { pager } from '../lib/filters.js';
import { bytes, count, moment, number } from '../lib/format.js';
import { empty } from '../lib/states.js';
import { badge, card, facts, figures, table } from '../lib/widgets.js';
import { caveat, coverage } from './coverage.js';
import { PERIOD, REPOSITORY, question, recordCell, recordURL } from './question.js';
import { hostUse, packageUse } from './search.js';

const FIELDS = [{ name: 'package', label: 'Package', placeholder: 'name@version', required: true }, REPOSITORY, ...PERIOD];

const listOr = (none, items, item) => (items.length ? items.map(item) : h('span.muted', none));
const kept = (thing) => h('span.muted', thing.stored ? ` ${bytes(thing.bytes)}` : ' no longer stored');

function restored(cache) {
  return h('div.use', { 'data-tone': 'plain' }, icon('archive'), h('span',
    'Restored a cache that ', h('a', { href: recordURL(cache.saved_by) }, 'another job saved'), '. The package was ', h('a', { href: recordURL(cache.fetched_by, 'network') }, 'fetched'),
    ` ${count(cache.hops, 'save')} before.`, cache.inferred && ' The link is inferred from names.',
    cache.doubtful && ' What was fetched may be another package.'));
}

function aftermath(after) {
  if (!after) return [['Afterwards', 'The record can no longer be read.']];
  return [
    ['Then reached', [listOr('Nothing', after.hosts, hostUse), after.more_hosts > 0 && h('span.sub', `and ${count(after.more_hosts, 'other')}`)]],
    ['Then sent', bytes(after.bytes_up)],
    ['Credentials', listOr('None used', after.credentials, (c) => h('div.use', { 'data-tone': 'warn' }, icon('key'), h('span', code(c.name), ` in ${count(c.requests, 'request')} to `, code(c.host))))],
    ['Files written', listOr('None', after.files, (file, i) => [i > 0 && ', ', code(file.name), kept(file)])],
    ['Caches saved', listOr('None', after.caches, (cache) => h('div', code(cache.id), kept(cache)))],
  ];
}

function exposed(job) {
  const flags = [
    job.after?.denials > 0 && badge('bad', icon('ban'), count(job.after.denials, 'denial')),
    job.after?.credentials.length > 0 && badge('warn', icon('key'), 'Used credentials'),
  ];
  return h('section.card', h('header.card-head', recordCell(job, 'network'), h('div.actions', flags)),
    facts([['Had it from', moment(job.time)], ['How', [job.packages?.map(packageUse), job.cache && restored(job.cache)]], ...aftermath(job.after)]));
}

const cacheTable = (caches) => table('Caches that still hold it', [
  { title: 'Cache', cell: (cache) => code(cache.id) },
  { title: 'Saved by', cell: (cache) => h('a', { href: recordURL(cache.saved_by) }, foreign(cache.repository), ' / ', foreign(cache.name)) },
  { title: 'Size', kind: 'number', cell: (cache) => bytes(cache.bytes) },
], caches, () => 'bad');

function draw({ total, jobs, next, stored_caches: caches, coverage: covered }) {
  const pages = pager('cursor', next);
  return [
    figures([
      ['Jobs that had it', number(total), total > 0 && 'bad'],
      ['Caches that still hold it', number(caches.length), caches.length > 0 && 'bad'],
      ['Jobs not seen into', number(covered.unseen), covered.unseen > 0 && 'warn'],
    ]),
    coverage(covered),
    caches.length > 0 && card({ title: 'Caches that still hold it', note: ['A job could start from these. To remove one, run ', code('firebreak cache remove CACHE'), '.'] }, cacheTable(caches)),
    jobs.length ? jobs.map(exposed) : h('div.card', empty('package', 'No job is known to have had it', caveat(covered))),
    pages && h('div.card', pages),
  ];
}

export const exposureView = () => question({
  view: 'exposure',
  route: 'audit/exposure',
  verb: 'Trace',
  fields: FIELDS,
  draw,
  unasked: empty('package', 'Trace a package', 'Lists the jobs that fetched it or restored a cache that held it, and what each did next: hosts, bytes sent, denials, credentials and files.'),
});
