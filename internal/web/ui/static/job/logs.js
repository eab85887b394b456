// The two tabs that have a viewer: the log, and the console.
import { h } from '../lib/dom.js';
import { shortcut } from '../lib/keys.js';
import { empty, failure, removed, sentence } from '../lib/states.js';
import { repeat } from '../lib/timing.js';
import { Viewer } from '../log/viewer.js';
import { sidebar } from './sidebar.js';

const isLive = (job) => job.state !== 'completed' && job.shown.number === job.attempt;

/** Binds the keys of whichever viewer current() returns. */
export function logShortcuts(current) {
  const bind = (keys, description, run) => shortcut(keys, description, () => current() && run(current()));
  bind('/', 'Search the log', (viewer) => viewer.search?.focus());
  bind('n', 'Next match', (viewer) => viewer.search?.step(1));
  bind('N', 'Previous match', (viewer) => viewer.search?.step(-1));
  bind('g g', 'Start of the log', (viewer) => viewer.toStart());
  bind('G', 'End of the log, and follow it', (viewer) => viewer.toEnd());
  bind('e', 'Open or fold all steps', (viewer) => viewer.toggleAll());
  bind('w', 'Wrap long lines', (viewer) => viewer.toggleWrap());
  bind('j', 'Link to the next line', (viewer) => viewer.moveChoice(1));
  bind('k', 'Link to the line before', (viewer) => viewer.moveChoice(-1));
  bind('J', 'Stretch the link by a line', (viewer) => viewer.moveChoice(1, true));
}

function nothingYet(job, part) {
  if (job.actions && part === 'lines' && !job.shown.seal) return empty('clock', 'The log comes when the job ends', 'This host then gets it from GitHub, and seals it. Until then, follow it there.');
  if (job.shown.log_lack && part === 'lines') return empty('terminal', 'No log', 'It could not be had from GitHub.');
  if (job.state === 'queued') return empty('clock', 'Waiting to start', sentence(job.waiting ?? 'the log appears here as it is written'));
  if (isLive(job)) return empty('terminal', 'Starting', 'Output appears here as it is written.');
  return empty('terminal', 'Nothing was written', job.shown.number ? 'The job ended before it had any output.' : 'This job did not run.');
}

/** Makes a viewer of one of the API's lists of lines, which says why if it has none. */
function viewerOf(routes, part, options) {
  const viewer = new Viewer({ ...options, fetchLines: (from, count) => routes.get(part, { from, count }) });
  let job;
  let measured = false;
  let hasLines = false;
  const gone = () => job.shown.removed.includes('logs') || job.shown.removed.includes('events');
  function grow(total, bytes) {
    if (gone()) return;
    measured = true;
    hasLines ||= total > 0;
    viewer.say(!hasLines && nothingYet(job, part));
    viewer.grow(total, bytes);
  }
  const measure = () => routes.get(part, { from: 1, count: 1 }).then(({ total, bytes }) => grow(total, bytes), (error) => {
    if (error.status === 404) grow(0, 0);
    else if (!measured || !error.passing) viewer.say(failure(error, measure));
  });
  function update(next, steps) {
    const first = !job;
    job = next;
    viewer.setSteps(steps, isLive(job));
    if (gone()) viewer.say(removed('This attempt’s log is no longer kept.'));
    else if (first || !isLive(job)) measure();
    else if (measured) grow(0, 0);
  }
  return { viewer, grow, measure, update };
}

export function logTab(routes, tabs) {
  const log = viewerOf(routes, 'lines', { label: 'Log', download: routes.url('log'), find: (q, from) => routes.get('lines/search', { q, from, limit: 1000 }) });
  const side = sidebar(routes, tabs, (index) => log.viewer.showStep(index));
  return {
    ...log,
    element: h('div.job-log', log.viewer.element, side.element),
    update(job) {
      log.update(job, job.shown.steps);
      side.update(job);
    },
  };
}

export function consoleTab(routes) {
  const output = viewerOf(routes, 'console', { label: 'Console', download: routes.url('console.txt') });
  const element = h('div.stack.job-console', h('p.muted', 'What the guest’s kernel and the VMM printed. The job can write here too.'), output.viewer.element);
  let live = true;
  repeat(2000, async () => {
    if (element.isConnected) await output.measure();
    return live;
  });
  return {
    viewer: output.viewer,
    element,
    update(job) {
      live = isLive(job);
      output.update(job, []);
    },
  };
}
