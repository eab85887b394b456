// The tabs of a job's page. Each is made when it is first opened, and kept until the attempt changes.
import { h, fill, refill } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { attemptRoutes } from '../lib/api.js';
import { number } from '../lib/format.js';
import { shortcut } from '../lib/keys.js';
import { me } from '../lib/session.js';
import { forbidden, removed, signedOut } from '../lib/states.js';
import { badge } from '../lib/widgets.js';
import { artifactsTab } from './artifacts.js';
import { consoleTab, logShortcuts, logTab } from './logs.js';
import { networkTab } from './network.js';
import { recordTab } from './record.js';
import { timelineTab } from './timeline.js';

// make(routes, tabs) returns {element, update(job)}. "part" is what retention takes to leave a tab with nothing.
const TABS = {
  log: { label: 'Log', icon: 'list', make: logTab },
  network: { label: 'Network', icon: 'globe', make: networkTab, part: 'events', badge: ({ network }) => network.denials > 0 && badge('bad', number(network.denials), h('span.desktop-only', 'denied')) },
  timeline: { label: 'Timeline', icon: 'timeline', make: timelineTab, part: 'events' },
  console: { label: 'Console', icon: 'terminal', make: consoleTab, part: 'logs', inspect: true },
  artifacts: { label: 'Artifacts', icon: 'package', make: artifactsTab, part: 'artifacts', inspect: true, badge: ({ artifacts }) => artifacts && badge('plain', number(artifacts.files)) },
  record: { label: 'Record', icon: 'seal', make: recordTab, part: 'events', inspect: true },
};

export class Tabs {
  bar = h('nav.tabs', { 'aria-label': 'Parts of the job' });
  panel = h('div.stack.job-panel');
  #made = new Map();
  #job;
  #progress;

  constructor() {
    addEventListener('popstate', () => this.#draw());
    Object.entries(TABS).forEach(([name, { label }], i) => shortcut(String(i + 1), label, () => this.open(name)));
    logShortcuts(() => this.#made.get(this.#current)?.viewer);
  }

  get #current() {
    const name = new URLSearchParams(location.search).get('tab');
    return Object.hasOwn(TABS, name) ? name : 'log';
  }

  #address(name) {
    const url = new URL(location.href);
    url.hash = '';
    if (name === 'log') url.searchParams.delete('tab');
    else url.searchParams.set('tab', name);
    return url.pathname + url.search;
  }

  open(name) {
    if (name !== this.#current) history.pushState(null, '', this.#address(name));
    this.#draw();
  }

  /** Makes a link that opens a tab without loading the page again. */
  link(name, ...content) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.open(name);
    };
    return h('a', { href: this.#address(name), 'data-key': `tab ${name}`, onclick }, content);
  }

  update(job) {
    if (job.shown.number !== this.#job?.shown.number) this.#made.clear();
    this.#job = job;
    this.#draw();
  }

  progress(progress) {
    this.#progress = progress;
    if (progress.attempt === this.#job.shown.number) this.#made.get('log')?.grow(progress.lines, progress.bytes);
  }

  /** Asks for the size of the log, where no stream tells it. */
  measure() {
    return this.#made.get('log')?.measure();
  }

  #draw() {
    const job = this.#job;
    if (!job) return;
    refill(this.bar, Object.entries(TABS).map(([name, tab]) => {
      const link = this.link(name, icon(tab.inspect && !job.may.inspect ? 'lock' : tab.icon), tab.label, tab.badge?.(job.shown));
      if (name === this.#current) link.setAttribute('aria-current', 'page');
      return link;
    }));
    const refusal = this.#refusal(TABS[this.#current]);
    if (refusal) return void fill(this.panel, h('div.card', refusal));
    if (!this.#made.has(this.#current)) this.#made.set(this.#current, TABS[this.#current].make(attemptRoutes(job.id, job.shown.number), this));
    const tab = this.#made.get(this.#current);
    if (this.panel.firstChild !== tab.element) fill(this.panel, tab.element);
    tab.update(job);
    if (this.#progress) this.progress(this.#progress);
  }

  #refusal(tab) {
    if (tab.inspect && !this.#job.may.inspect) {
      const text = 'The console, artifacts and record are for those who can read the repository, and for auditors.';
      return me.signedIn ? forbidden(text) : signedOut(text);
    }
    return this.#job.shown.removed.includes(tab.part) && removed(`This attempt’s ${tab.part} are no longer kept.`);
  }
}
