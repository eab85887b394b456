// The ways in which a job is named, wherever it is listed.
import { h, foreign, code } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { jobURL } from '../lib/api.js';
import { ago, elapsed, shortCommit, words } from '../lib/format.js';
import { describeStatus, statusIcon } from '../lib/status.js';
import { badge } from '../lib/widgets.js';

export const statusOf = (job) => job.conclusion ?? job.state;

export const labelled = (iconName, ...content) => h('span.inline', icon(iconName), h('span.clip', content));

/** Names what the job ran for: a pull request, a tag or a branch. */
export function origin(job) {
  if (job.pull_request) return labelled('pull', `#${job.pull_request}`, job.branch && [' ', foreign(job.branch)]);
  if (job.tag) return labelled('tag', foreign(job.tag));
  return job.branch && labelled('branch', foreign(job.branch));
}

export const accountName = (account) => account.login || (account.id ? `account ${account.id}` : 'operator');

/** Names who caused a job. Nobody is known for a runner whose job GitHub never named. */
export const authorName = (job) => (job.actions && !job.author.id ? 'unknown' : accountName(job.author));

export const trustBadge = (trust) => (trust === 'trusted' ? badge('plain', icon('seal'), 'Trusted') : badge('warn', icon('shield'), 'Untrusted'));

function standing(job) {
  if (job.waiting) return ['Queued: ', foreign(job.waiting)];
  if (job.cancelling) return 'Stopping';
  if (job.state === 'running' && job.finished_at) return 'Waiting for GitHub’s result';
  const plain = !job.cause || ['exit_status', 'timeout', 'cancelled', 'approval'].includes(job.cause);
  return describeStatus(statusOf(job)).label + (plain ? '' : `: ${words(job.cause)}`);
}

/** Lists the API's JobSummary, each as a link. */
export function jobList(jobs) {
  return h('ul.jobs', jobs.map((job) => h('li', h('a.job-row', { href: jobURL(job.id), 'data-key': job.id },
    statusIcon(statusOf(job)),
    h('span.job-name', h('strong.clip', foreign(job.name)), h('span.sub', standing(job), job.attempt > 1 && ` · attempt ${job.attempt}`, job.actions && ' · Actions')),
    h('span.job-source', h('span.clip', foreign(job.repository)), h('span.sub', origin(job))),
    h('span.job-author', labelled('user', foreign(authorName(job))), h('span.sub', labelled('commit', code(shortCommit(job.head_sha))))),
    h('span.job-trust', job.trust !== 'trusted' && trustBadge(job.trust)),
    h('span.job-time', h('span', job.started_at && job.state !== 'queued' ? elapsed(job.started_at, job.finished_at) : '–'), h('span.sub', ago(job.created_at)))))));
}
