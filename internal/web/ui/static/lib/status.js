// How a job or a step stands. Each status has a shape of its own, so that none depends on its colour.
import { h, svg } from './dom.js';

const DISC = 'M8 .8a7.2 7.2 0 1 0 0 14.4A7.2 7.2 0 0 0 8 .8z';
const RING = 'M8 1.6a6.4 6.4 0 1 0 0 12.8A6.4 6.4 0 0 0 8 1.6z';

const STATUSES = {
  success: { label: 'Passed', tone: 'good', solid: DISC, mark: 'M5 8.2l2.1 2.1L11 6' },
  failure: { label: 'Failed', tone: 'bad', solid: DISC, mark: 'M5.6 5.6l4.8 4.8M10.4 5.6l-4.8 4.8' },
  timed_out: { label: 'Timed out', tone: 'bad', solid: DISC, mark: 'M8 4.4V8l2.4 1.6' },
  error: { label: 'Runner error', tone: 'bad', solid: 'M6.9 1.6a1.3 1.3 0 0 1 2.2 0l6.4 11.2a1.3 1.3 0 0 1-1.1 1.9H1.6a1.3 1.3 0 0 1-1.1-1.9z', mark: 'M8 5.6v3.6M8 11.8v.01' },
  action_required: { label: 'Needs approval', tone: 'warn', solid: DISC, mark: 'M6.4 5.5v5M9.6 5.5v5' },
  cancelled: { label: 'Cancelled', tone: 'plain', line: `${RING}M3.6 12.4l8.8-8.8` },
  skipped: { label: 'Skipped', tone: 'plain', line: `${RING}M5.3 8h5.4` },
  queued: { label: 'Queued', tone: 'plain', line: RING },
  pending: { label: 'Not started', tone: 'plain', line: RING },
  running: { label: 'Running', tone: 'busy', faint: RING, line: 'M8 1.6A6.4 6.4 0 0 1 14.4 8', solid: 'M8 5.6a2.4 2.4 0 1 0 0 4.8 2.4 2.4 0 0 0 0-4.8z' },
};

export const describeStatus = (status) => STATUSES[status] ?? { ...STATUSES.queued, label: status };

export function statusIcon(status) {
  const shape = describeStatus(status);
  return svg('svg.status', { viewBox: '0 0 16 16', role: 'img', 'aria-label': shape.label, 'data-status': status, 'data-tone': shape.tone },
    ['faint', 'line', 'solid', 'mark'].map((part) => shape[part] && svg(`path.${part}`, { d: shape[part] })));
}

export function statusBadge(status) {
  const { label, tone } = describeStatus(status);
  return h('span.badge', { 'data-tone': tone }, label);
}

/** Maps each way in which a job can end to its label. */
export const CONCLUSIONS = Object.fromEntries(Object.entries(STATUSES)
  .filter(([status]) => !['queued', 'pending', 'running'].includes(status)).map(([status, { label }]) => [status, label]));
