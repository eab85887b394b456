// Cancel, retry and approve. Each asks first.
import { h, announce, code, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { attemptRoutes } from '../lib/api.js';
import { dialog } from '../lib/dialog.js';
import { shortCommit } from '../lib/format.js';
import { send } from '../lib/session.js';
import { grants } from './header.js';
import { accountName } from './summary.js';

/** Returns a button for each thing that the caller may do. done(verb, job) gets the job as it is afterwards. */
export function actions(job, done) {
  function button(verb, iconName, label, { title, content, confirm, danger, body = {} }) {
    const run = async () => {
      const answer = await send(attemptRoutes(job.id).url(verb), body);
      announce(answer.message);
      done(verb, answer.job);
    };
    return h(verb === 'approve' ? 'button.button.primary' : 'button.button',
      { type: 'button', 'data-key': verb, 'data-policy': body.policy_hash, onclick: () => dialog(title, content(), { label: confirm, danger, run }) }, icon(iconName), label);
  }
  return [
    job.may.cancel && !job.cancelling && button('cancel', 'stop', 'Cancel', {
      title: 'Cancel this job?',
      content: () => h('p.muted', job.actions
        ? 'Its VM is destroyed. GitHub fails the job once it misses the runner, and may have no log to give. To end the whole run, cancel it on GitHub.'
        : 'Its VM is destroyed, and its Check ends as cancelled. The log and the record are kept.'),
      confirm: 'Cancel the job',
      danger: true,
    }),
    job.may.retry && button('retry', 'retry', 'Retry', {
      title: 'Run this job again?',
      content: () => h('p.muted', 'The same commit runs in a new VM. This run’s log and record are kept.'),
      confirm: 'Run again',
    }),
    job.links.actions && job.state === 'completed' && h('span.muted', 'To run it again, use GitHub.'),
    job.may.approve && job.asks && button('approve', 'check', 'Approve', {
      title: 'Approve this commit?',
      content: () => [
        h('p.muted', 'You let ', code(shortCommit(job.head_sha)), ' by ', foreign(accountName(job.author)), ' run. The approval is logged under your name, and does not cover a later push.'),
        grants(job.asks),
      ],
      confirm: 'Approve and run',
      // The hash is that of what is shown, so that nothing else can be approved in its place.
      body: { policy_hash: job.asks.policy_hash },
    }),
  ];
}
