// A scrolling window on millions of rows, of which about two hundred exist.
//
// The rows that exist are laid out by the browser, so they can wrap. A spacer above and below stands for the rest.
// The reader's place is an anchor, "this line, so far from the top", which every change is scrolled back to.
import { h } from '../lib/dom.js';

const ROW_PX = 20;
// Browsers cut an element off at 17 to 33 million pixels, and scroll coarsely well before. Past this the spacers are squeezed.
const TALLEST_PX = 4_000_000;
// The window has this many rows to spare at each end, and moves by as many.
const MARGIN = 40;
// While text is selected the window stretches to keep it, up to this many rows.
const MOST_ROWS = 3000;

export const END = Symbol('end');

export class Scroller {
  #above = h('div.log-spacer');
  #rows = h('div.log-rows');
  #below = h('div.log-spacer');
  #elements = new Map();
  #first = 0;
  #last = 0;
  #scrollTop = 0;
  /** Is END, or {line, y}. */
  anchor = { line: 1, y: 0 };

  /** draw(line, element) returns a row's element, which may be the one it has. drawn(lines) follows each layout, and scrolled() each move by the reader. */
  constructor(label, folds, { draw, drawn, scrolled }) {
    Object.assign(this, { folds, draw, drawn, scrolled });
    this.element = h('div.log-scroll', { tabindex: 0, role: 'region', 'aria-label': label, onscroll: () => this.#readScroll() && this.layout() },
      this.#above, this.#rows, this.#below);
    new ResizeObserver(() => this.#place()).observe(this.element);
  }

  goTo(anchor) {
    this.anchor = anchor;
    this.#place();
  }

  /** Draws again after a change, and keeps the reader's place. */
  layout() {
    this.#readScroll();
    this.#place();
  }

  /** Returns how far a line is from the top of the view, if its row exists. */
  offsetOf(line) {
    const row = this.#elements.get(line);
    return row && row.getBoundingClientRect().top - this.element.getBoundingClientRect().top;
  }

  /** Returns the anchor of the first row in view. */
  top() {
    const edge = this.element.getBoundingClientRect().top;
    for (const [line, row] of this.#elements) {
      const box = row.getBoundingClientRect();
      if (box.bottom > edge) return { line, y: box.top - edge };
    }
    return { line: 1, y: 0 };
  }

  get #unit() {
    return Math.min(ROW_PX, TALLEST_PX / this.folds.rows);
  }

  /** Moves the anchor if the reader has scrolled, and reports whether they have. */
  #readScroll() {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    if (!clientHeight || Math.abs(scrollTop - this.#scrollTop) < 1) return false;
    this.#scrollTop = scrollTop;
    const above = this.#above.offsetHeight - scrollTop;
    const below = scrollTop - this.#above.offsetHeight - this.#rows.offsetHeight;
    // A short way into a spacer is a fast wheel, and goes row by row. A long way is the scroll bar.
    const rowsIn = (px) => Math.round(px / (px < 3 * clientHeight ? ROW_PX : this.#unit));
    const at = (row) => ({ line: this.folds.lineAt(Math.max(0, Math.min(row, this.folds.rows - 1))), y: 0 });
    if (scrollTop + clientHeight >= scrollHeight - 2) this.anchor = END;
    else if (scrollTop === 0) this.anchor = at(0);
    else if (above > 0) this.anchor = at(this.#first - rowsIn(above));
    else if (below >= 0) this.anchor = at(this.#last + rowsIn(below));
    else this.anchor = this.top();
    this.scrolled();
    return true;
  }

  #place() {
    const { element, folds, anchor } = this;
    if (!element.clientHeight) return;
    const inView = Math.ceil(element.clientHeight / ROW_PX);
    const row = anchor === END ? folds.rows : folds.rowOf(anchor.line);
    const top = Math.min(folds.rows - inView, anchor === END ? row : row - Math.ceil(anchor.y / ROW_PX));
    [this.#first, this.#last] = this.#keepingSelection(
      Math.max(0, (Math.floor(top / MARGIN) - 1) * MARGIN),
      Math.min(folds.rows, (Math.ceil((Math.max(0, top) + inView) / MARGIN) + 1) * MARGIN));

    const lines = Array.from({ length: this.#last - this.#first }, (_, i) => folds.lineAt(this.#first + i));
    this.#show(lines);
    this.#above.style.height = `${Math.round(this.#first * this.#unit)}px`;
    this.#below.style.height = `${Math.round((folds.rows - this.#last) * this.#unit)}px`;

    // Setting scrollTop stops a smooth scroll, so it is left alone if the browser has kept the place by itself.
    const drift = anchor === END ? element.scrollHeight : (this.offsetOf(folds.lineAt(row)) ?? anchor.y) - anchor.y;
    if (Math.abs(drift) >= 1) element.scrollTop += drift;
    this.#scrollTop = element.scrollTop;
    this.drawn(lines);
  }

  #keepingSelection(first, last) {
    const selection = getSelection();
    if (selection.isCollapsed) return [first, last];
    const ends = [...this.#elements].filter(([, row]) => row.contains(selection.anchorNode) || row.contains(selection.focusNode));
    const rows = ends.map(([line]) => this.folds.rowOf(line));
    const stretched = [Math.min(first, ...rows), Math.max(last, ...rows.map((row) => row + 1))];
    return stretched[1] - stretched[0] <= MOST_ROWS ? stretched : [first, last];
  }

  /** Makes these the rows. One that stays is not moved, so that it keeps any selection or focus. */
  #show(lines) {
    const focused = [...this.#elements].find(([, row]) => row.contains(document.activeElement))?.[0];
    const next = new Map(lines.map((line) => [line, this.draw(line, this.#elements.get(line))]));
    for (const [line, row] of this.#elements) if (next.get(line) !== row) row.remove();
    let place = this.#rows.firstChild;
    for (const row of next.values()) {
      if (row === place) place = place.nextSibling;
      else this.#rows.insertBefore(row, place);
    }
    this.#elements = next;
    if (focused && !this.element.contains(document.activeElement)) {
      (next.get(focused)?.querySelector('button') ?? this.element).focus({ preventScroll: true });
    }
  }
}
