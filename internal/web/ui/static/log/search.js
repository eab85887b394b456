// The search box of a log. The daemon searches, as the page has only a few of the lines.
import { h, fill } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { number } from '../lib/format.js';
import { iconButton } from '../lib/widgets.js';

const TYPING_MS = 250;

export class Search {
  #input = h('input', { type: 'search', placeholder: 'Search the log', 'aria-label': 'Search the log', autocomplete: 'off', spellcheck: 'false', maxlength: 200 });
  #count = h('span.log-count', { role: 'status' });
  #run = { query: '', lines: [] };
  #timer;
  /** Finds the query in a line, to mark it. */
  pattern;

  /** find(query, from) gives the API's Found. show(line) is called for each hit that is visited, and without one to clear it. */
  constructor(find, show) {
    this.find = find;
    this.show = show;
    this.#input.addEventListener('input', () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#input.value === this.#run.query || this.step(1), TYPING_MS);
    });
    this.#input.addEventListener('keydown', (event) => event.key === 'Enter' && this.step(event.shiftKey ? -1 : 1));
    this.element = h('div.log-search', { role: 'search' },
      h('label', icon('search'), this.#input, this.#count),
      iconButton('up', 'Previous match', () => this.step(-1)),
      iconButton('down', 'Next match', () => this.step(1)));
  }

  focus() {
    this.#input.focus();
    this.#input.select();
  }

  /** Is the line of the hit that is being visited. */
  get line() {
    return this.#run.lines[this.#run.at];
  }

  #begin(query) {
    this.#run = { query, lines: [], at: -1, next: 1 };
    this.pattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&'), 'giu') : undefined;
    fill(this.#count);
    this.show();
  }

  /** Goes to the next hit or the one before, and round at the ends. */
  async step(by) {
    if (this.#input.value !== this.#run.query) this.#begin(this.#input.value);
    const run = this.#run;
    if (!run.query || run.busy) return;
    if (by > 0 && run.at + 1 >= run.lines.length) {
      run.busy = true;
      fill(this.#count, 'Searching…');
      const error = await this.#findMore(run).catch((e) => e);
      run.busy = false;
      if (run !== this.#run) return;
      if (error) return void fill(this.#count, h('span', { title: error.message }, 'Search failed'));
    }
    if (!run.lines.length) return void fill(this.#count, 'No matches');
    run.at = (run.at + by + run.lines.length) % run.lines.length;
    fill(this.#count, `${number(run.at + 1)} of ${number(run.lines.length)}${run.next ? '+' : ''}`);
    this.show(this.line);
  }

  async #findMore(run) {
    const had = run.lines.length;
    do {
      // A search that got to the end goes on from its last hit, as the log may have grown.
      const found = await this.find(run.query, run.next ?? (run.lines.at(-1) ?? 0) + 1);
      run.lines.push(...found.matches.map((match) => match.line));
      run.next = found.next;
    } while (run === this.#run && run.next && run.lines.length === had);
  }
}
