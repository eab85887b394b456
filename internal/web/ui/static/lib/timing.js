export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Resolves once someone can see the page. */
export async function visible() {
  while (document.hidden) await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }));
}

/** Runs a task again and again while the page can be seen, with a pause after each run, until it returns false. */
export async function repeat(pauseMS, task) {
  do {
    await sleep(pauseMS);
    await visible();
  } while (await task() !== false);
}

/** Returns a function that runs a task, never twice at once. Calls made during a run or its pause cause one more. */
export function coalesce(task, pauseMS = 0) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await task();
        await sleep(pauseMS);
      }
    } finally {
      running = false;
    }
  };
}
