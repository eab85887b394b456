// The audit: questions across the records of all jobs.
import { h, fill, setTitle } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { withQuery } from '../lib/api.js';
import { me } from '../lib/session.js';
import { forbidden, signedOut } from '../lib/states.js';
import { heading } from '../lib/widgets.js';
import { actionsView } from './actions.js';
import { exposureView } from './exposure.js';
import { findingsView } from './findings.js';
import { searchView } from './search.js';

const VIEWS = [
  { label: 'Search', icon: 'search', make: searchView },
  { name: 'exposure', label: 'Exposure', icon: 'package', make: exposureView },
  { name: 'findings', label: 'Findings', icon: 'alert', make: findingsView },
  { name: 'log', label: 'Audit log', icon: 'seal', make: actionsView },
];

export function show(main) {
  const view = VIEWS.find(({ name }) => name === new URLSearchParams(location.search).get('view')) ?? VIEWS[0];
  const title = heading('Audit', 'What every job did, from its sealed record.');
  setTitle(view.label, 'Audit');
  if (!me.audits) {
    const text = 'The audit is for operators and auditors.';
    return void fill(main, title, h('div.card', me.signedIn ? forbidden(text) : signedOut(text)));
  }
  const link = (v) => h('a', { href: withQuery('/audit', { view: v.name }), 'aria-current': v === view && 'page' }, icon(v.icon), v.label);
  fill(main, title, h('nav.tabs', { 'aria-label': 'Parts of the audit' }, VIEWS.map(link)), view.make());
}
