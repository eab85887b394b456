// What the views of a job's network share.
import { code } from '../lib/dom.js';
import { coalesce } from '../lib/timing.js';

export const hostText = ({ host, port }) => (host || 'unnamed packets') + (port && port !== 443 ? `:${port}` : '');

export const hostName = (host) => code(hostText(host));

/** Returns a function of a job, which runs a task if the job's totals or its steps have changed since the last call. */
export function whenNetworkChanges(task) {
  const run = coalesce(task, 1000);
  let seen;
  return ({ shown }) => {
    const key = JSON.stringify([shown.network, shown.steps.map((step) => step.state), shown.seal]);
    if (key !== seen) run();
    seen = key;
  };
}
