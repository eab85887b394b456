// An attempt's record: whether it verifies, how to check that for oneself, and what it holds.
import { h, fill, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { bytes, count, moment, number, words } from '../lib/format.js';
import { empty, load, sentence } from '../lib/states.js';
import { card, copyButton, downloadLink, facts, notice, table } from '../lib/widgets.js';
import { findingTable } from '../audit/findings.js';
import { eventsCard } from './events.js';
import { processCard } from './processes.js';
import { accountName, authorName } from './summary.js';

const VERDICTS = {
  valid: { tone: 'good', icon: 'seal', title: 'The record is valid' },
  incomplete: { tone: 'warn', icon: 'alert', title: 'The record is incomplete' },
  invalid: { tone: 'bad', icon: 'alert', title: 'The record is not valid' },
};

function verdictBanner(verdict, download) {
  const { tone, icon: name, title } = VERDICTS[verdict.status] ?? VERDICTS.invalid;
  return h('section.verdict', { 'data-tone': tone }, icon(name),
    h('div', h('h2', title), h('p', verdict.problem ? foreign(sentence(verdict.problem)) : 'This host has just checked its events, files and signature, and its place in the audit log.')),
    downloadLink(download, 'Download the record'));
}

function sealCard({ seal, predicate, verdict }) {
  const { job, machine, teardown } = predicate;
  const digest = (value) => value && code(value);
  return card({ title: verdict.predicate ? 'What is sealed' : 'What the seal says, with nothing to vouch for it', aside: seal && copyButton(seal, 'Copy the seal’s digest') }, facts([
    ['Seal', digest(seal)],
    ['Sealed', seal && moment(predicate.sealed)],
    ['Key', digest(verdict.key)],
    ['Events', number(predicate.events)],
    ['Commit', digest(job.commit)],
    ['Author', job.id && [foreign(authorName(job)), `, ${job.trust}`]],
    ['Approver', job.approver && foreign(accountName(job.approver))],
    ['Delivery', digest(job.delivery)],
    ['Policy', digest(job.policy)],
    ['Kernel', digest(machine?.kernel)],
    ['Image', digest(machine?.image)],
    ['Teardown', teardown?.confirmed ? 'Confirmed by the host' : h('strong', 'Not confirmed', teardown?.error && [': ', foreign(teardown.error)])],
  ]));
}

function offlineCard({ seal, predicate }, fileName) {
  // What is pasted into a shell is made only of text that has been checked.
  const pin = /^sha256:[0-9a-f]{64}$/.test(seal) ? ` \\\n  --seal ${seal}` : '';
  const command = `firebreak audit verify ${fileName.replace(/[^\w.-]/g, '_')} --key firebreak.pub${pin}`;
  return card({ title: 'Verify it yourself', note: 'This needs no daemon and no root, nor any trust in this page.' }, h('div.card-body.stack',
    h('p', 'Get the public key from the operator, who prints it with ', code('firebreak audit key'), '. Download the record, and run:'),
    h('div.snippet', h('pre', command), copyButton(command, 'Copy the command')),
    !predicate.job.actions && h('p.muted', 'Compare the seal’s digest with the one in the job’s Check, which GitHub keeps.')));
}

const fileCard = (files) => card({ title: `${count(files.length, 'file')} under the seal` }, table('Files under the seal', [
  { title: 'File', cell: (file) => code(file.name) },
  { title: 'Digest', cell: (file) => h('span.muted', code(file.digest)) },
  { title: 'State', cell: (file) => words(file.state) },
  { title: 'Size', kind: 'number', cell: (file) => bytes(file.size) },
], files));

export function recordTab(routes) {
  const [seal, findings, processes, events] = [h('div.stack'), h('div'), h('div'), h('div')];
  let drawnFor;

  const drawSeal = (job) => (record) => [
    verdictBanner(record.verdict, routes.url('record.tar.gz')),
    (record.verdict.warnings ?? []).map((warning) => notice('warn', 'alert', foreign(sentence(warning)))),
    h('div.columns', sealCard(record), offlineCard(record, `${job.id}-${job.shown.number}-record.tar.gz`)),
    record.verdict.files && fileCard(record.verdict.files),
  ];

  return {
    element: h('div.stack', seal, findings, processes, events),
    update(job) {
      const { shown } = job;
      if (drawnFor === (shown.seal ?? '')) return;
      drawnFor = shown.seal ?? '';
      if (shown.seal) {
        load(seal, () => routes.get('record'), drawSeal(job));
        load(findings, () => routes.get('findings'), (data) => card({ title: 'Findings' },
          data.findings.length ? findingTable(data.findings, { ofOneJob: true }) : h('p.card-none', 'This record gave rise to none.')));
      } else {
        fill(seal, h('div.card', empty('seal', 'Not sealed yet', 'A record is sealed once the job has ended and its VM is gone.')));
      }
      if (shown.number) load(processes, () => routes.get('processes'), (data) => processCard(data, shown.steps));
      if (shown.number || shown.seal) fill(events, eventsCard(routes));
    },
  };
}
