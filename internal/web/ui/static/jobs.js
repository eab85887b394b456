// The list of jobs.
import { h, fill, setTitle } from './lib/dom.js';
import { icon } from './lib/icons.js';
import { get } from './lib/api.js';
import { field, filterForm, fromAddress, pager, setValues, toAddress } from './lib/filters.js';
import { shortcut } from './lib/keys.js';
import { me } from './lib/session.js';
import { empty, keepFresh, load, signedOut } from './lib/states.js';
import { CONCLUSIONS } from './lib/status.js';
import { heading } from './lib/widgets.js';
import { jobList } from './job/summary.js';

const REFRESH_MS = 3000;
const STATES = { queued: 'Queued', running: 'Running', completed: 'Completed' };

const FIELDS = [
  { name: 'repository', label: 'Repository', placeholder: 'owner/name' },
  { name: 'status', label: 'Status', options: { '': 'Any', ...STATES, ...CONCLUSIONS } },
  { name: 'name', label: 'Job', placeholder: 'Any' },
  { name: 'branch', label: 'Branch', placeholder: 'Any' },
  { name: 'pull_request', label: 'Pull request', placeholder: 'Number' },
  { name: 'author', label: 'Author', placeholder: 'Login' },
  { name: 'commit', label: 'Commit', placeholder: 'Hash' },
];

const filters = () => fromAddress(FIELDS.map(({ name }) => name));

function fetchJobs() {
  const { status, pull_request: pull, ...query } = filters();
  return get('jobs', { ...query, pull_request: pull?.replace(/^#/, ''), [status in STATES ? 'state' : 'conclusion']: status, ...fromAddress(['cursor']) });
}

function draw({ jobs, next }) {
  const none = Object.keys(filters()).length
    ? empty('search', 'No job fits these filters', 'Names must be given whole.', h('a.button', { href: '/' }, 'Clear the filters'))
    : empty('list', 'No jobs yet', 'A job appears here when a push or a pull request arrives for a repository that you can read.');
  return h('div.card', jobs.length ? jobList(jobs) : none, pager('cursor', next));
}

function moveFocus(by) {
  const rows = [...document.querySelectorAll('.job-row')];
  rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
}

export function show(main) {
  setTitle('Jobs');
  const title = (...actions) => heading('Jobs', 'Each runs in a VM of its own, which is destroyed afterwards.', ...actions);
  if (!me.signedIn) return void fill(main, title(), h('div.card', signedOut('A public job’s log can be read from the link in its Check. The list of jobs needs a sign-in.')));

  const list = h('div.stack');
  const form = filterForm('Filter the jobs', (values) => {
    toAddress(values);
    refresh();
  }, h('div.fields.job-filters', FIELDS.map(field), h('button.button', { type: 'submit' }, 'Filter')));
  form.elements.status.addEventListener('change', () => form.requestSubmit());

  // On a phone the filters would fill the first screen.
  const opener = h('button.button.phone-only', { type: 'button', onclick: () => open(form.classList.contains('folded')) }, icon('search'), 'Filters');
  function open(wanted) {
    form.classList.toggle('folded', !wanted);
    opener.setAttribute('aria-expanded', wanted);
  }
  function refresh() {
    setValues(form, filters());
    load(list, fetchJobs, draw);
  }

  fill(main, title(opener), form, list);
  open(Object.keys(filters()).length > 0);
  refresh();
  addEventListener('popstate', refresh);
  keepFresh(list, REFRESH_MS, fetchJobs, draw);
  shortcut('/', 'Filter', () => form.elements.repository.focus());
  shortcut('j', 'Next job', () => moveFocus(1));
  shortcut('k', 'Previous job', () => moveFocus(-1));
}
