// The lines that the address points at, as #L12 or #L12-L20, and the bar that copies them.
import { h, fill, announce } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { number } from '../lib/format.js';
import { copy, iconButton } from '../lib/widgets.js';

const MOST_COPIED = 20_000;

export class LineRange {
  element = h('div.log-range', { hidden: true });
  /** Are where the choice began and where it has got to. Either may be the greater. */
  start;
  end;

  /** textOf(from, to) gives the text of lines. */
  constructor(textOf, changed) {
    this.textOf = textOf;
    this.changed = changed;
  }

  get from() {
    return Math.min(this.start, this.end);
  }

  get to() {
    return Math.max(this.start, this.end);
  }

  has(line) {
    return this.from <= line && line <= this.to;
  }

  /** Takes the range from the address, and reports whether that has one. */
  read() {
    const match = /^#L([1-9]\d{0,11})(?:-L?([1-9]\d{0,11}))?$/.exec(location.hash);
    [this.start, this.end] = match ? [Number(match[1]), Number(match[2] ?? match[1])] : [];
    this.#draw();
    return Boolean(match);
  }

  /** Chooses a line, or stretches the range to it. Without a line it chooses none. */
  choose(line, stretch) {
    [this.start, this.end] = [stretch ? this.start ?? line : line, line];
    const hash = line ? `#L${this.from}${this.to > this.from ? `-L${this.to}` : ''}` : '';
    history.replaceState(null, '', location.pathname + location.search + hash);
    this.#draw();
    this.changed();
  }

  #draw() {
    this.element.hidden = !this.start;
    if (!this.start) return;
    const { from, to } = this;
    const copier = (label, content, attributes) => h('button.button.quiet', {
      type: 'button',
      ...attributes,
      async onclick({ currentTarget: button }) {
        const result = await content().then(copy).catch(() => false) ? 'Copied' : 'Not copied';
        announce(result);
        fill(button, icon('copy'), result);
        setTimeout(() => fill(button, icon('copy'), label), 1500);
      },
    }, icon('copy'), label);
    const tooMany = to - from >= MOST_COPIED && { disabled: true, title: `Download the log for more than ${number(MOST_COPIED)} lines` };
    fill(this.element,
      h('span', from === to ? `Line ${number(from)}` : `Lines ${number(from)}–${number(to)}`),
      copier('Text', () => this.textOf(from, to), { 'aria-label': 'Copy the text', ...tooMany }),
      copier('Link', async () => location.href, { 'aria-label': 'Copy the link' }),
      iconButton('close', 'Clear the chosen lines', () => this.choose()));
  }
}
