import { duration, elapsed } from '../lib/format.js';

/** Shows how long a step took, or has taken so far. */
export function stepDuration(step) {
  if (step.state === 'running') return elapsed(step.started_at);
  return step.started_at ? duration(step.duration_ms) : '';
}

/** Returns the name of the step with this index, or says that none was running. */
export const stepName = (steps, index) => steps.find((step) => step.index === index)?.name ?? 'Outside the steps';
