// Follows a job: by its stream, or by polling while the daemon has no stream to spare.
//
// The stream says only how long the log is. Lines are fetched by number, so a drop can neither lose nor repeat one.
import { request } from '../lib/api.js';
import { sleep, visible } from '../lib/timing.js';

// The daemon sends a comment well within this, so a longer silence is a connection that has died.
const SILENCE_MS = 60_000;
const POLL_MS = 2000;
const POLLS_BETWEEN_TRIES = 15;
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 10_000;

/** Yields the server-sent events of a URL. EventSource would hide both the status of a refusal and a silent death. */
async function* events(url) {
  const abort = new AbortController();
  // A browser has six connections to a host, and the daemon has a cap: a tab that nobody sees gives its stream back.
  document.addEventListener('visibilitychange', () => abort.abort(), { signal: abort.signal });
  let watchdog = setTimeout(() => abort.abort(), SILENCE_MS);
  try {
    const response = await request(url, { signal: abort.signal, headers: { Accept: 'text/event-stream' } });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ''; ;) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) return;
      clearTimeout(watchdog);
      watchdog = setTimeout(() => abort.abort(), SILENCE_MS);
      const blocks = (rest + value).split('\n\n');
      rest = blocks.pop();
      for (const block of blocks) {
        const field = (name) => block.split('\n').find((line) => line.startsWith(`${name}:`))?.slice(name.length + 1).trim();
        if (field('data')) yield { name: field('event'), data: JSON.parse(field('data')) };
      }
    }
  } finally {
    clearTimeout(watchdog);
    abort.abort();
  }
}

/**
 * Runs until nothing more will happen, and throws if the job may be seen no longer.
 * progress(p) gets each of the API's Progress. poll() fetches the same by hand, and reports whether that was the last.
 * connection(state) gets "live", "polling" or "lost".
 */
export async function follow(url, { progress, poll, connection }) {
  let pause = FIRST_PAUSE_MS;
  const connected = (state) => {
    pause = FIRST_PAUSE_MS;
    connection(state);
  };

  async function stream() {
    for await (const { name, data } of events(url)) {
      // After a denial, a poll throws the error that explains it.
      if (name === 'end') return data.reason === 'done' || poll();
      connected('live');
      progress(data);
    }
    return false;
  }

  async function pollInstead(error) {
    if (error.status !== 429 && error.status !== 503) throw error;
    for (let i = 0; i < POLLS_BETWEEN_TRIES; i++) {
      if (await poll()) return true;
      connected('polling');
      await sleep(POLL_MS);
      await visible();
    }
    return stream().catch(pollInstead);
  }

  for (;;) {
    await visible();
    try {
      if (await stream().catch(pollInstead)) return;
    } catch (error) {
      if (!error.passing) throw error;
    }
    if (document.hidden) continue;
    connection('lost');
    await sleep(pause);
    pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
  }
}
