// Numbers, sizes and times, as people read them.
import { h } from './dom.js';

const NUMBER = new Intl.NumberFormat('en');
const DATE = new Intl.DateTimeFormat('en-GB', { dateStyle: 'medium', timeStyle: 'long' });

export const number = (n) => NUMBER.format(n);

export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

export function bytes(n = 0) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  let unit = 0;
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  return `${unit && n < 100 ? Number(n.toFixed(1)) : Math.round(n)} ${units[unit]}`;
}

export function duration(ms) {
  if (ms < 1) return '0s';
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(1))}s`;
  const s = Math.round(ms / 1000);
  if (s < 60) return `${s}s`;
  const minutes = Math.floor(s / 60);
  return (minutes < 60 ? `${minutes}m ${s % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`).replace(/ 0[sm]$/, '');
}

let skew = 0;

/** Sets now() by the host's clock, which wrote all the other times. */
export function setClock(time) {
  skew = Date.parse(time) - Date.now();
}

export const now = () => Date.now() + skew;

/** Returns the milliseconds from one time to another, or to now. */
export const between = (from, to) => (to ? Date.parse(to) : now()) - Date.parse(from);

export const date = (time) => DATE.format(new Date(time));

/** Turns a name such as "out_of_memory" into words. */
export const words = (name) => name.replaceAll('_', ' ');

/** Gives text a capital, unless it begins with a host, a path or the like, which that would falsify. */
export const capital = (text) => text.replace(/^[a-z](?=[a-z]*(?:[,:;]? |$))/, (letter) => letter.toUpperCase());

export const shortCommit = (sha) => sha.slice(0, 7);

const TICKERS = {
  ago(time) {
    const minutes = Math.floor(between(time) / 60_000);
    if (minutes < 1) return 'just now';
    if (minutes < 60) return `${minutes} min ago`;
    if (minutes < 24 * 60) return `${count(Math.floor(minutes / 60), 'hour')} ago`;
    return `${count(Math.floor(minutes / 24 / 60), 'day')} ago`;
  },
  since: (time) => (between(time) < 1000 ? '0s' : duration(Math.floor(between(time) / 1000) * 1000)),
};

const ticking = (kind, time) => h('time', { datetime: time, title: date(time), 'data-tick': kind }, TICKERS[kind](time));

/** Shows how long ago a time was, and stays true. */
export const ago = (time) => ticking('ago', time);

/** Shows how long something took, or without an end, counts. */
export const elapsed = (from, to) => (to ? h('span', duration(between(from, to))) : ticking('since', from));

export const moment = (time) => h('time', { datetime: time }, date(time));

setInterval(() => {
  for (const element of document.querySelectorAll('time[data-tick]')) {
    const text = TICKERS[element.dataset.tick](element.dateTime);
    if (text !== element.textContent) element.textContent = text;
  }
}, 1000);
