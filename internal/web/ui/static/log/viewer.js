// A log or a console, with its tool bar.
import { h, fill } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { bytes, count } from '../lib/format.js';
import { preference } from '../lib/preference.js';
import { failure } from '../lib/states.js';
import { coalesce } from '../lib/timing.js';
import { iconButton } from '../lib/widgets.js';
import { Folds } from './folds.js';
import { Lines } from './lines.js';
import { LineRange } from './range.js';
import { headingRow, lineRow } from './rows.js';
import { END, Scroller } from './scroller.js';
import { Search } from './search.js';

// A heading's height, and so that of the one that sticks to the top.
const HEADING_PX = 34;
const wrap = preference('wrap', 'on');

export class Viewer {
  #folds = new Folds();
  #drawnFrom = new WeakMap();
  #live = false;
  #placed = false;
  #known = 0;
  #bytes = 0;
  #lines;
  #scroller;
  #range;
  #sticky = h('div.log-sticky', { 'aria-hidden': 'true' });
  #size = h('span.log-size');
  #message = h('div.log-message');
  #follow = h('button.button.quiet', { type: 'button', 'aria-label': 'Follow the log', onclick: () => this.toggleFollow() }, icon('follow'), h('span.desktop-only', 'Follow'));
  #foldAll = iconButton('fold', 'Open or fold all steps', () => this.toggleAll());
  #wrap = iconButton('wrap', 'Wrap long lines', () => this.toggleWrap());

  /** fetchLines(from, count) and the optional find(query, from) ask the API. download is the address of the whole. */
  constructor({ label, fetchLines, find, download }) {
    this.#lines = new Lines(fetchLines, () => this.#scroller.layout(), (error) => this.say(failure(error)));
    this.#range = new LineRange((from, to) => this.#lines.text(from, to), () => this.#scroller.layout());
    this.#scroller = new Scroller(label, this.#folds, {
      draw: (line, row) => this.#draw(line, row),
      drawn: (lines) => this.#drawn(lines),
      scrolled: () => this.#keepReading(),
    });
    this.search = find && new Search(find, (line) => (line ? this.reveal(line) : this.#scroller.layout()));
    this.element = h('section.log', { 'aria-label': `${label} viewer` },
      h('div.log-bar', this.search?.element, this.#size,
        h('div.log-tools', this.#follow, this.#foldAll, this.#wrap,
          h('a.button.quiet.square', { href: download, download: true, title: 'Download', 'aria-label': `Download the ${label.toLowerCase()}` }, icon('download')))),
      h('div.log-view', this.#scroller.element, this.#sticky, this.#message, this.#range.element));
    this.#showWrap();
    this.#scroller.element.addEventListener('click', (event) => this.#click(event));
    this.#scroller.element.addEventListener('keydown', (event) => this.#key(event));
    addEventListener('hashchange', () => this.element.offsetParent && this.#goToLink());
  }

  /** Takes the job's steps, and whether its log can still grow. */
  setSteps(steps, live) {
    this.#live = live;
    this.#folds.update(steps);
    this.#changed();
  }

  /** Takes the size of the log, which never goes back. */
  grow(total, size) {
    this.#known = Math.max(this.#known, total);
    this.#bytes = Math.max(this.#bytes, size);
    this.#lines.grow(this.#known, this.#bytes);
    this.#showGrowth();
  }

  #showGrowth = coalesce(async () => {
    const known = this.#known;
    // New lines are fetched before the view follows them, or a fast log would show little but their placeholders.
    if (this.#scroller.anchor === END && known > this.total && this.element.offsetParent) await this.#lines.fetchTail(this.total);
    this.#folds.update(undefined, known);
    this.#changed();
  });

  #changed() {
    const { total } = this;
    this.element.style.setProperty('--digits', Math.max(3, String(total).length));
    fill(this.#size, total > 0 && `${count(total, 'line')} · ${bytes(this.#bytes)}`);
    this.#foldAll.hidden = !this.#folds.sections.length;
    this.#follow.hidden = !this.#live;
    if (this.#placed || !total || !this.element.offsetParent) return this.#scroller.layout();
    this.#placed = true;
    this.#open();
  }

  /** Covers the lines with a message, or without one uncovers them. */
  say(message) {
    fill(this.#message, message);
    this.element.classList.toggle('says', Boolean(message));
  }

  get total() {
    return this.#folds.total;
  }

  /** Starts where a reader would look first: at the link, the newest line, or the end of what failed. */
  #open() {
    if (this.#goToLink()) return;
    const failed = this.#folds.sections.find(({ step }) => step.state !== 'success');
    if (this.#live || failed?.last === this.total) this.toEnd();
    else if (failed) this.#scroller.goTo({ line: failed.last, y: this.#scroller.element.clientHeight * 0.7 });
    else this.toStart();
  }

  #goToLink() {
    if (!this.#range.read()) return false;
    this.#folds.set(this.#folds.sections.filter((s) => s.last >= this.#range.from && s.first <= this.#range.to), true);
    this.reveal(Math.min(this.#range.from, this.total));
    return true;
  }

  /** Brings a line into view, opening its step. */
  reveal(line) {
    const section = this.#folds.sectionOf(line);
    if (section) this.#folds.set([section], true);
    const height = this.#scroller.element.clientHeight;
    const y = this.#scroller.offsetOf(line);
    this.#scroller.goTo({ line, y: y >= HEADING_PX && y < height - 3 * HEADING_PX ? y : Math.round(height / 3) });
  }

  showStep(index) {
    const section = this.#folds.sections.find(({ step }) => step.index === index);
    if (!section) return;
    this.#folds.set([section], true);
    this.#scroller.goTo({ line: section.first, y: 0 });
    this.#scroller.element.focus();
  }

  toStart() {
    this.#scroller.goTo({ line: 1, y: 0 });
  }

  toEnd() {
    this.#scroller.goTo(END);
  }

  toggleFollow() {
    this.#scroller.goTo(this.#scroller.anchor === END ? this.#scroller.top() : END);
    this.#keepReading();
  }

  toggleAll() {
    const { sections } = this.#folds;
    const place = this.#scroller.top();
    this.#folds.set(sections, sections.some((s) => !s.open));
    this.#scroller.goTo(place);
  }

  toggleWrap() {
    wrap.set(wrap.get() === 'on' ? 'off' : 'on');
    this.#showWrap();
    this.#scroller.goTo(this.#scroller.anchor);
  }

  /** Chooses the next line or the one before, or stretches the choice to it. */
  moveChoice(by, stretch) {
    if (!this.total) return;
    const row = this.#range.end ? this.#folds.rowOf(this.#range.end) + by : this.#folds.rowOf(this.#scroller.top().line);
    const line = this.#folds.lineAt(Math.max(0, Math.min(row, this.#folds.rows - 1)));
    this.#range.choose(line, stretch);
    this.reveal(line);
  }

  #showWrap() {
    this.element.classList.toggle('wraps', wrap.get() === 'on');
    this.#wrap.setAttribute('aria-pressed', wrap.get() === 'on');
  }

  /** Keeps the step that is being read from folding when it passes. */
  #keepReading() {
    const { anchor } = this.#scroller;
    if (this.#live && anchor !== END) this.#folds.set(this.#folds.sections.filter((s) => s.open && s.last >= anchor.line), true);
  }

  #toggle(first) {
    const section = this.#folds.sectionOf(first);
    const y = Math.max(0, this.#scroller.offsetOf(first) ?? 0);
    this.#folds.set([section], !section.open);
    this.#scroller.goTo({ line: first, y });
  }

  #click(event) {
    const link = event.target.closest('.log-number');
    if (!link || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const line = Number(link.dataset.number);
    this.#range.choose(line, event.shiftKey);
    this.#scroller.goTo({ line, y: this.#scroller.offsetOf(line) });
    this.#keepReading();
  }

  #key(event) {
    const action = { Home: () => this.toStart(), End: () => this.toEnd(), Escape: () => this.#range.choose() }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  /** Returns the row for a line. The one that it has will do unless what it was drawn from has changed. */
  #draw(number, row) {
    const section = this.#folds.sectionOf(number);
    const heading = section?.first === number;
    const source = heading ? [section.open, section.step.state] : [this.#lines.get(number), this.search?.pattern];
    if (!row || this.#drawnFrom.get(row).some((part, i) => part !== source[i])) {
      row = heading ? headingRow(section, () => this.#toggle(number)) : lineRow(number, ...source);
      this.#drawnFrom.set(row, source);
    }
    row.classList.toggle('chosen', this.#range.has(number));
    row.classList.toggle('hit', this.search?.line === number);
    return row;
  }

  #drawn(lines) {
    this.#lines.want(lines.filter((line) => this.#folds.sectionOf(line)?.first !== line));
    this.#follow.setAttribute('aria-pressed', this.#scroller.anchor === END);
    const top = this.#scroller.top();
    const section = this.#folds.sectionOf(top.line);
    const stuck = section?.open && (top.line > section.first || top.y < 0) ? `${section.first} ${section.step.state}` : '';
    if (stuck === this.#sticky.dataset.of) return;
    this.#sticky.dataset.of = stuck;
    fill(this.#sticky, stuck && headingRow(section, () => this.#toggle(section.first)));
    this.#sticky.querySelector('button')?.setAttribute('tabindex', -1);
  }
}
