// The top of a job's page: what it is, how it went and why.
import { h, foreign, code } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { jobURL, withQuery } from '../lib/api.js';
import { ago, count, duration, elapsed, shortCommit } from '../lib/format.js';
import { describeStatus, statusBadge, statusIcon } from '../lib/status.js';
import { notice } from '../lib/widgets.js';
import { sentence } from '../lib/states.js';
import { authorName, labelled, origin, statusOf, trustBadge } from './summary.js';

const isLatest = (job) => job.shown.number === job.attempt;

/** Returns the status of the attempt that is shown. An earlier one with no outcome was lost by the runner. */
export const shownStatus = (job) => (isLatest(job) ? statusOf(job) : job.shown.outcome?.conclusion ?? 'error');

/** Links to GitHub. Anything but a web address stays text. */
const outward = (href, key, content) => (/^https?:\/\//.test(href ?? '') ? h('a', { href, rel: 'noreferrer', 'data-key': key }, content) : content);

function timing(job) {
  if (!isLatest(job)) {
    const ran = job.shown.phases.filter((phase) => phase.name !== 'queued');
    return ran.length > 0 && labelled('clock', duration(ran.reduce((sum, phase) => sum + phase.duration_ms, 0)), ' · ', ago(ran[0].started_at));
  }
  if (!job.started_at || job.state === 'queued') return labelled('clock', ago(job.created_at));
  return labelled('clock', elapsed(job.started_at, job.finished_at), ' · ', ago(job.started_at));
}

function attempts(job) {
  return job.attempts.length > 1 && h('nav.attempts', { 'aria-label': 'Attempts' }, h('span', 'Attempt'),
    job.attempts.map((n) => h('a', { href: jobURL(job.id, { attempt: n }), 'aria-current': n === job.shown.number && 'page', 'data-key': `attempt ${n}` }, n)));
}

export function header(job, actions) {
  const status = shownStatus(job);
  return [
    h('div.job-title',
      statusIcon(status),
      h('h1', job.repository && [h('a.job-repository', { href: withQuery('/', { repository: job.repository }), 'data-key': 'repository' }, foreign(job.repository)), h('span.slash', ' / ')], foreign(job.name)),
      statusBadge(status)),
    h('div.actions', attempts(job), actions),
    h('div.job-meta',
      outward(job.links.pull_request, 'origin', origin(job)),
      job.head_sha && outward(job.links.commit, 'commit', labelled('commit', code(shortCommit(job.head_sha)))),
      labelled('user', foreign(authorName(job))),
      timing(job),
      job.links.check && outward(job.links.check, 'check', labelled('check', 'Check on GitHub')),
      job.links.actions && outward(job.links.actions, 'actions', labelled('check', 'Job on GitHub')),
      trustBadge(job.trust)),
  ];
}

function result(job) {
  const { outcome, headline } = job.shown;
  if (isLatest(job) && job.waiting) return notice('plain', 'clock', h('strong', 'Waiting. '), foreign(sentence(job.waiting)));
  if (isLatest(job) && job.cancelling) return notice('plain', 'stop', 'The job has been told to stop.');
  if (job.state === 'running' && job.finished_at) return notice('plain', 'clock', 'The VM is gone. GitHub has yet to give the job’s result and its log.');
  if (!outcome || outcome.conclusion === 'success') return null;
  const { tone } = describeStatus(outcome.conclusion);
  const more = outcome.message && !headline.toLowerCase().includes(outcome.message.toLowerCase());
  return notice(tone, tone === 'bad' ? 'alert' : 'info', h('strong', foreign(headline)), more && h('p', foreign(sentence(outcome.message))));
}

export const grants = (asks) => (asks.difference.length
  ? h('ul.bullets', asks.difference.map((line) => h('li', code(line))))
  : h('p', 'It would run with the rights that the default branch gives it, and no more.'));

/** Returns what a reader must not miss. tabLink(name, ...content) links to a tab. */
export function notices(job, tabLink) {
  const { denials } = job.shown.network;
  return [
    result(job),
    denials > 0 && notice('bad', 'ban', h('strong', `${count(denials, 'attempt')} to reach the network ${denials === 1 ? 'was' : 'were'} denied. `), tabLink('network', 'See what and why')),
    job.shown.log_lack && notice('warn', 'alert', foreign(sentence(job.shown.log_lack))),
    job.asks && notice('warn', 'shield', h('strong', 'What an approval would grant, for this commit alone'), grants(job.asks)),
    job.shown.torn_down === false && notice('bad', 'alert', 'The host could not confirm that this job’s VM was removed.'),
    !isLatest(job) && notice('plain', 'info', 'This is an earlier attempt. ', h('a', { href: jobURL(job.id) }, 'Go to the latest')),
    job.replaced_by && notice('plain', 'info', 'A later job has run for this commit. ', h('a', { href: jobURL(job.replaced_by) }, 'Go to it')),
  ];
}
