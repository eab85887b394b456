import { coalesce, sleep } from '../lib/timing.js';

const PAGE = 200;
const KEPT = 5000;

/** Fetches the lines that are wanted, one request at a time, and keeps a bounded number of them. */
export class Lines {
  #cache = new Map();
  #wanted = [];
  #total = 0;
  #bytes = 0;

  /** fetchLines(from, count) gives the API's Lines. changed() follows each arrival, and refused(error) a failure that will last. */
  constructor(fetchLines, changed, refused) {
    this.fetchLines = fetchLines;
    this.changed = changed;
    this.refused = refused;
  }

  get(number) {
    return this.#cache.get(number)?.line;
  }

  /** Notes the log's size. A line that was still being written is fetched again once there are more bytes. */
  grow(total, bytes) {
    this.#total = total;
    this.#bytes = bytes;
  }

  want(numbers) {
    this.#wanted = numbers;
    this.#fetchWanted();
  }

  #lacks(number) {
    const entry = this.#cache.get(number);
    return !entry || (entry.line.open && entry.bytes < this.#bytes);
  }

  #fetchWanted = coalesce(async () => {
    const lacking = this.#wanted.filter((n) => n <= this.#total && this.#lacks(n));
    if (!lacking.length) return;
    try {
      if (!await this.#fetchPage(lacking[0])) await sleep(1000);
    } catch (error) {
      if (!error.passing) return this.refused(error);
      await sleep(1000);
    }
    this.changed();
    this.#fetchWanted();
  });

  /** Fetches the end of what has been added after a line. If that fails, it is fetched when it is wanted. */
  async fetchTail(after) {
    await this.#fetchPage(Math.max(after, this.#total - PAGE + 1)).catch(() => {});
  }

  async #fetchPage(from) {
    const page = await this.fetchLines(from, PAGE);
    for (const line of page.lines) this.#keep(line, page.bytes);
    return page.lines.length;
  }

  #keep(line, bytes) {
    // A finished line never changes, and its row is not drawn again, which would undo a selection.
    if (!this.#lacks(line.number)) return;
    this.#cache.set(line.number, { line, bytes });
    if (this.#cache.size <= KEPT + PAGE) return;
    const wanted = new Set(this.#wanted);
    for (const number of this.#cache.keys()) {
      if (this.#cache.size > KEPT && !wanted.has(number)) this.#cache.delete(number);
    }
  }

  /** Returns the plain text of a range of lines. */
  async text(from, to) {
    let text = '';
    while (from <= to) {
      const { lines } = await this.fetchLines(from, Math.min(2000, to - from + 1));
      if (!lines.length) break;
      for (const line of lines) text += line.spans.map((span) => span.text).join('') + (line.continues ? '' : '\n');
      from += lines.length;
    }
    return text;
  }
}
