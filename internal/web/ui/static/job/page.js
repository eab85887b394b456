// A job's page. It keeps the job up to date, and hands it to the tab that is open.
import { h, fill, refill, announce, setTitle } from '../lib/dom.js';
import { attemptRoutes, jobURL } from '../lib/api.js';
import { setClock } from '../lib/format.js';
import { me } from '../lib/session.js';
import { failure, loading, signedOut } from '../lib/states.js';
import { describeStatus } from '../lib/status.js';
import { coalesce, sleep } from '../lib/timing.js';
import { notice } from '../lib/widgets.js';
import { actions } from './actions.js';
import { header, notices, shownStatus } from './header.js';
import { follow } from './stream.js';
import { Tabs } from './tabs.js';

const REFRESH_MS = 400;
const FIRST_TRIES = 5;

const CONNECTION = {
  lost: () => notice('warn', 'retry', h('strong', 'Connection lost. '), 'Reconnecting. The job goes on, and no line will be missed.'),
  polling: () => notice('plain', 'clock', 'The daemon has no live stream to spare, so this page updates every few seconds.'),
};

export async function show(main, id) {
  const attempt = new URLSearchParams(location.search).get('attempt');
  const routes = attemptRoutes(id, attempt);
  const top = h('div.job-top');
  const alerts = h('div.job-notices');
  const connection = h('div.job-connection', { role: 'status' });
  const tabs = new Tabs();
  let job;
  let seen = {};

  function refuse(error) {
    const hidden = !me.signedIn && [401, 404].includes(error.status);
    setTitle('Job');
    fill(main, h('h1.unseen', 'Job'), h('div.card', { role: 'alert' },
      hidden ? signedOut('This job is not public, or there is no such job.') : failure(error, () => location.reload())));
  }

  function take(next) {
    const { label } = describeStatus(shownStatus(next));
    if (job && shownStatus(job) !== shownStatus(next)) announce(`The job’s status is now: ${label}`);
    job = next;
    setClock(job.now);
    setTitle(`${label}: ${job.name}`, job.repository);
    tabs.update(job);
    refill(top, header(job, actions(job, acted)));
    refill(alerts, notices(job, (...link) => tabs.link(...link)));
  }

  const refresh = coalesce(() => routes.get('').then(take, async (error) => {
    if (!error.passing) return refuse(error);
    await sleep(1000);
    refresh();
  }), REFRESH_MS);

  async function acted(verb, after) {
    if (verb === 'cancel') return refresh();
    if (after.id !== id) return location.assign(jobURL(after.id));
    // The daemon plans the new job in its own time.
    fill(connection, notice('busy', 'clock', 'Asked for. This page moves on to the new job once that is planned.'));
    for (let tries = 0; tries < 60; tries++) {
      const next = await routes.get('').catch(() => job);
      if (next.replaced_by || next.state !== 'completed') return location.assign(jobURL(next.replaced_by ?? id));
      await sleep(1000);
    }
    fill(connection, notice('warn', 'clock', 'No new job has been planned yet. It will be in ', h('a', { href: '/' }, 'the list of jobs'), '.'));
  }

  function progress(next) {
    if (['revision', 'network', 'sealed', 'attempt', 'state'].some((field) => next[field] !== seen[field])) refresh();
    seen = next;
    tabs.progress(next);
  }

  const over = () => Boolean(job.shown.seal) && (job.state === 'completed' || job.shown.number < job.attempt);

  async function poll() {
    take(await routes.get(''));
    await tabs.measure();
    return over();
  }

  // A job that is just starting can take some seconds to become public.
  const load = (tries) => routes.get('').catch(async (error) => {
    if (error.status !== 503 || tries === 1) throw error;
    await sleep(1000);
    return load(tries - 1);
  });

  fill(main, loading(9));
  try {
    const first = await load(FIRST_TRIES);
    fill(main, top, alerts, connection, tabs.bar, tabs.panel);
    take(first);
    if (over()) return;
    await follow(routes.url('stream'), {
      progress,
      poll,
      connection(state) {
        if (connection.dataset.state !== state) fill(connection, CONNECTION[state]?.());
        connection.dataset.state = state;
      },
    });
    fill(connection);
    refresh();
  } catch (error) {
    refuse(error);
  }
}
