// What the audit's views share: a form that is kept in the address, its answer, and the way a record is named.
import { h, fill, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { apiURL, get, jobURL } from '../lib/api.js';
import { field, filterForm, fromAddress, setValues, toAddress } from '../lib/filters.js';
import { shortCommit } from '../lib/format.js';
import { shortcut } from '../lib/keys.js';
import { load } from '../lib/states.js';
import { statusIcon } from '../lib/status.js';
import { downloadLink } from '../lib/widgets.js';
import { accountName } from '../job/summary.js';

export const REPOSITORY = { name: 'repository', label: 'Repository', placeholder: 'owner/name' };
export const HOST = { name: 'host', label: 'Host', placeholder: 'name or *.suffix' };
export const PERIOD = [{ name: 'since', label: 'Since', placeholder: 'YYYY-MM-DD, or 7d' }, { name: 'until', label: 'Until', placeholder: 'Now' }];

/** Makes a form of fields, and under it draw(answer, query) for the API's route. "unasked" stands in while a required field is empty. */
export function question({ view, route, verb, fields, draw, unasked }) {
  const answer = h('div.stack');
  const form = filterForm(verb, (values) => {
    toAddress({ view, ...values });
    ask();
  }, h('div.fields.question', fields.map(field), h('button.button.primary', { type: 'submit' }, icon('search'), verb)));

  function ask() {
    const query = fromAddress([...fields.map(({ name }) => name), 'cursor', 'all_gaps']);
    setValues(form, query);
    if (fields.some(({ name, required }) => required && !query[name])) fill(answer, h('div.card', unasked));
    else load(answer, () => get(route, query), (data) => draw(data, query));
  }
  ask();
  addEventListener('popstate', ask);
  shortcut('/', verb, () => form.elements[0].focus());
  return [form, answer];
}

/** Links to all of an answer, from its first page. */
export function downloads(route, query) {
  return [['csv', 'CSV'], ['jsonl', 'JSON Lines']].map(([format, label]) => downloadLink(apiURL(route, { ...query, cursor: '', format }), label));
}

export const recordURL = (record, tab) => jobURL(record.job, { attempt: record.attempt, tab });

/** Links to the attempt that a record is of. Of a damaged one only the id is known. */
export function recordLink(record, tab) {
  return h('a', { href: recordURL(record, tab) }, record.name ? [foreign(record.repository), ' / ', h('strong', foreign(record.name))] : code(record.job));
}

export function recordOrigin(record) {
  const parts = [
    record.pull_request ? `#${record.pull_request}` : record.branch && foreign(record.branch),
    record.commit && code(shortCommit(record.commit)),
    record.commit && foreign(accountName(record.author)),
    record.trust === 'untrusted' && 'untrusted',
    record.attempt > 1 && `attempt ${record.attempt}`,
  ];
  return h('span.sub', parts.filter(Boolean).map((part, i) => [i > 0 && ' · ', part]));
}

export function recordCell(record, tab) {
  return h('div.record-cell', statusIcon(record.conclusion ?? (record.seal ? 'error' : 'running')), h('div', recordLink(record, tab), recordOrigin(record)));
}
