// The timeline of an attempt: its phases, and within one of them its steps.
import { h, fill, foreign } from '../lib/dom.js';
import { between, capital, duration } from '../lib/format.js';
import { empty } from '../lib/states.js';
import { describeStatus, statusIcon } from '../lib/status.js';
import { repeat } from '../lib/timing.js';
import { card, figures } from '../lib/widgets.js';
import { scaleOf } from './scale.js';

const PHASES = {
  queued: 'Waiting for its turn',
  boot: 'Starting the VM',
  attach: 'Policy, disks and clock',
  checkout: 'The commit, into the guest',
  steps: 'The job’s own commands',
  collect: 'Artifacts and cache',
  destroy: 'Removing the VM',
};

/** Returns a phase or a step with the length that it has by now. */
export const soFar = (thing) => (thing.running || thing.state === 'running' ? { ...thing, duration_ms: Math.max(0, between(thing.started_at)) } : thing);

function row(scale, kind, label, thing, tone) {
  return h(`li.chart-row.${kind}`, { 'data-tone': tone },
    h('div.chart-label', label),
    h('div.chart-track', thing.started_at && h('i.chart-bar', { style: scale.place(thing), title: `From ${duration(scale.offset(thing))}` })),
    h('div.chart-value', thing.started_at ? duration(thing.duration_ms) : describeStatus(thing.state).label));
}

function draw(shown) {
  const phases = shown.phases.map(soFar);
  const steps = shown.steps.map(soFar);
  if (!phases.length) return h('div.card', empty('timeline', 'No timeline', 'This job has not run.'));
  const scale = scaleOf([...phases, ...steps.filter((step) => step.started_at)]);
  const sum = (...names) => duration(phases.filter((phase) => names.includes(phase.name)).reduce((ms, phase) => ms + phase.duration_ms, 0));
  const stepRows = steps.map((step) => row(scale, 'step', [statusIcon(step.state), h('span.clip', foreign(step.name))], step, describeStatus(step.state).tone));
  return [
    figures([['In all', duration(scale.length)], ['Queued', sum('queued')], ['To the first step', sum('boot', 'attach', 'checkout')], ['Steps', sum('steps')]]),
    card({ title: 'Phases and steps', note: 'By the host’s clock.' }, h('div.chart', { style: scale.grid },
      h('div.chart-row.head', h('div'), scale.axis()),
      h('ol', phases.map((phase) => [
        row(scale, 'phase', [h('strong', capital(phase.name)), h('span.muted.clip', PHASES[phase.name])], phase, phase.running ? 'busy' : 'plain'),
        phase.name === 'steps' && stepRows,
      ]), !phases.some((phase) => phase.name === 'steps') && stepRows))),
  ];
}

export function timelineTab() {
  const element = h('div.stack');
  let shown;
  repeat(1000, () => {
    if (element.isConnected && shown.phases.some((phase) => phase.running)) fill(element, draw(shown));
    return !shown.seal;
  });
  return {
    element,
    update(job) {
      shown = job.shown;
      fill(element, draw(shown));
    },
  };
}
