// What stands in for data that is on its way, absent or refused.
import { h, fill } from './dom.js';
import { icon } from './icons.js';
import { ApiError, signInURL } from './api.js';
import { capital } from './format.js';
import { notice } from './widgets.js';
import { repeat } from './timing.js';

export const loading = (rows = 6) => h('div.card.skeleton', { role: 'status', 'aria-label': 'Loading' }, Array.from({ length: rows }, () => h('i')));

export const empty = (iconName, title, text, action) => h('div.state', icon(iconName), h('h2', title), h('p', text), action);

export const sentence = (text) => capital(text) + (/[.?!]$/.test(text) ? '' : '.');

export function signedOut(text = 'Only the logs of public jobs can be read without signing in.') {
  return empty('lock', 'Sign in to see this', text, h('a.button.primary', { href: signInURL() }, 'Sign in'));
}

export const forbidden = (text) => empty('lock', 'You do not have access', text);

export const removed = (text) => empty('archive', 'Removed by retention', `${text} The removal is in the audit log.`);

/** Explains an ApiError. Any other error is a fault in these scripts, and is thrown on. */
export function failure(error, retry) {
  if (!(error instanceof ApiError)) throw error;
  const text = sentence(error.message);
  switch (error.status) {
    case 400: return empty('alert', 'That was not understood', text);
    case 401: return signedOut();
    case 403: return forbidden(text);
    case 404: return empty('search', 'Not found', text, h('a.button', { href: '/' }, 'All jobs'));
    case 410: return removed(text);
    default: return empty('alert', 'This could not be loaded', text, retry && h('button.button', { type: 'button', onclick: retry }, icon('retry'), 'Try again'));
  }
}

const latest = new WeakMap();

/**
 * Fills an element with render(await fetchData()), and shows the wait and any failure. Of two loads, the later wins.
 * A quiet one is a refresh: it leaves what is there if the data is the same, or if the failure may pass.
 */
export async function load(element, fetchData, render, { quiet = false } = {}) {
  const shown = quiet ? latest.get(element)?.shown : undefined;
  const turn = { shown };
  latest.set(element, turn);
  if (!quiet) fill(element, loading());
  try {
    const data = await fetchData();
    if (latest.get(element) !== turn) return;
    turn.shown = JSON.stringify(data);
    if (turn.shown !== shown) fill(element, render(data));
  } catch (error) {
    if (latest.get(element) !== turn) return;
    if (shown && error.passing) {
      if (shown !== 'stale') element.prepend(notice('warn', 'alert', `${sentence(error.message)} What is shown may be out of date.`));
      turn.shown = 'stale';
      return;
    }
    turn.refused = !error.passing;
    turn.shown = undefined;
    fill(element, h('div.card', { role: 'alert' }, failure(error, () => load(element, fetchData, render))));
  }
}

/** Keeps what load() has put in an element fresh, unless the request was refused or the reader is selecting text in it. */
export function keepFresh(element, pauseMS, fetchData, render) {
  repeat(pauseMS, async () => {
    const selecting = !getSelection().isCollapsed && element.contains(getSelection().anchorNode);
    if (!selecting && !latest.get(element)?.refused) await load(element, fetchData, render, { quiet: true });
  });
}
