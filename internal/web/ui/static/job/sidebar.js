// What stands beside the log: the hosts that the job tried, its steps, and what it ran on.
import { h, refill, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { bytes, count, duration } from '../lib/format.js';
import { load } from '../lib/states.js';
import { statusIcon } from '../lib/status.js';
import { card, facts } from '../lib/widgets.js';
import { hostName, whenNetworkChanges } from './hosts.js';
import { stepDuration } from './steps.js';
import { accountName } from './summary.js';

const MOST_HOSTS = 5;

function hosts({ hosts: all }, tabs) {
  const row = (host) => (host.verdict === 'denied'
    ? h('li.toned', { 'data-tone': 'bad', title: host.explanation }, icon('ban'), h('span.clip', hostName(host)), h('strong', 'Denied'))
    : h('li', icon('check'), h('span.clip', hostName(host)), h('span.muted', bytes(host.bytes_up + host.bytes_down))));
  return card({ title: 'Network', aside: tabs.link('network', 'Details') }, h('ul.side-list',
    all.slice(0, MOST_HOSTS).map(row),
    all.length > MOST_HOSTS && h('li.muted', `and ${count(all.length - MOST_HOSTS, 'other')}`),
    !all.length && h('li.muted', 'Nothing has tried to leave the VM.')));
}

function steps(list, showStep) {
  return list.length > 0 && card({ title: 'Steps' }, h('ol.side-list', list.map((step) => h('li.pressable',
    h('button', { type: 'button', disabled: !step.first_line, 'data-key': `step ${step.index}`, onclick: () => showStep(step.index) },
      statusIcon(step.state), h('span.clip', foreign(step.name)), h('span.muted', stepDuration(step)))))));
}

function workflow({ actions }) {
  if (!actions) return null;
  const again = actions.triggering_actor && actions.triggering_actor.id !== actions.actor?.id;
  return card({ title: 'GitHub Actions' }, facts([
    ['Pool', foreign(actions.pool)],
    ['Runner', actions.runner && [foreign(actions.runner), ', version ', foreign(actions.program)]],
    ['Workflow', actions.job_id && foreign(actions.workflow_path ?? actions.workflow ?? '')],
    ['Attempt', actions.run_attempt && String(actions.run_attempt)],
    ['Actor', actions.actor && [foreign(accountName(actions.actor)), again && [', run again by ', foreign(accountName(actions.triggering_actor))]]],
    ['Fork', actions.job_id && (actions.fork ? ['Yes, ', foreign(actions.head_repository ?? 'which has been deleted')] : 'No')],
  ]));
}

function details(job, tabs) {
  const { rights, shown } = job;
  const { machine } = shown;
  const notes = [...job.notes, ...shown.remarks];
  return card({ title: 'Details' },
    facts([
      ['Machine', rights && `${count(rights.cpus, 'CPU')}, ${bytes(rights.memory_bytes)}${machine?.start ? `, ${machine.start} start` : ''}`],
      ['Isolation', machine?.backend && `${machine.backend}${machine.emulated ? ', emulated: no security boundary' : ''}`],
      ['Image', rights?.image && foreign(rights.image)],
      ['Time limit', rights?.timeout_ms && duration(rights.timeout_ms)],
      ['Egress', rights?.egress && foreign(rights.egress)],
      ['Needs', job.needs.length && foreign(job.needs.join(', '))],
      ['Approved by', shown.approver && foreign(accountName(shown.approver))],
      ['Teardown', shown.number && shown.torn_down && 'Confirmed'],
      ['Seal', shown.seal && tabs.link('record', code(`${shown.seal.slice(0, 19)}…`))],
    ]),
    notes.length > 0 && h('ul.side-notes', notes.map((note) => h('li', foreign(note)))));
}

export function sidebar(routes, tabs, showStep) {
  const network = h('div');
  const rest = h('div.stack');
  const updateNetwork = whenNetworkChanges(() => load(network, () => routes.get('network'), (data) => hosts(data, tabs), { quiet: true }));
  return {
    element: h('aside.stack.job-side', { 'aria-label': 'Summary' }, network, rest),
    update(job) {
      if (job.shown.number && !job.shown.removed.includes('events')) updateNetwork(job);
      refill(rest, steps(job.shown.steps, showStep), workflow(job), details(job, tabs));
    },
  };
}
