// The axis of time that both charts have.
import { h } from '../lib/dom.js';
import { duration } from '../lib/format.js';

const TICKS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 15e3, 3e4, 6e4, 12e4, 3e5, 6e5, 18e5, 36e5, 72e5, 216e5, 864e5];
const MOST_TICKS = 7;

/** Returns a scale that covers things that have started_at and duration_ms. */
export function scaleOf(things) {
  const start = things.reduce((least, t) => Math.min(least, Date.parse(t.started_at)), Infinity);
  const length = things.reduce((most, t) => Math.max(most, Date.parse(t.started_at) + t.duration_ms - start), 1);
  const tick = TICKS_MS.find((ms) => length / ms <= MOST_TICKS) ?? length;
  const percent = (ms) => `${(100 * ms / length).toFixed(3)}%`;
  const offset = (thing) => Date.parse(thing.started_at) - start;
  return {
    length,
    offset,
    /** Returns the style that puts a thing on a track. */
    place: (thing, ms = thing.duration_ms) => ({ '--left': percent(offset(thing)), '--width': percent(ms) }),
    /** Is the style that gives a chart its grid. */
    grid: { '--tick': percent(tick) },
    axis() {
      const times = Array.from({ length: Math.floor(0.95 * length / tick) + 1 }, (_, i) => i * tick);
      return h('div.chart-axis', { 'aria-hidden': 'true' }, times.map((ms) => h('span', { style: { left: percent(ms) } }, ms ? duration(ms) : '0')));
    },
  };
}
