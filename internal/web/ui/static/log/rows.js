// The rows of a log: a line of output, or a step's heading.
import { h, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { statusIcon } from '../lib/status.js';
import { stepDuration } from '../job/steps.js';

// A line could change its style at every character. What follows this many changes is plain.
const MOST_SPANS = 128;
const MOST_MARKS = 64;

function colour(value) {
  if (/^\d+$/.test(value)) return `var(--ansi-${value})`;
  return /^#[0-9a-f]{6}$/i.test(value) ? value : undefined;
}

function styled(span, children) {
  const [fg, bg] = span.inverse ? [undefined, colour(span.fg ?? '7')] : [colour(span.fg), colour(span.bg)];
  const classes = [fg && 'fg', bg && 'bg', ...['bold', 'dim', 'italic', 'underline'].filter((name) => span[name])].filter(Boolean);
  if (!classes.length) return children;
  return h(`span.${classes.join('.')}`, { style: { '--fg': fg ?? '', '--bg': bg ?? '' } }, children);
}

/** Returns the spans as nodes, with what the pattern finds marked, even across a change of style. */
function content(spans, pattern) {
  const join = (some) => some.map((span) => span.text).join('');
  if (spans.length > MOST_SPANS) spans = [...spans.slice(0, MOST_SPANS), { text: join(spans.slice(MOST_SPANS)) }];
  const hits = pattern ? [...join(spans).matchAll(pattern)].slice(0, MOST_MARKS) : [];
  let start = 0;
  return spans.map((span) => {
    const children = [];
    let done = 0;
    for (const hit of hits) {
      const from = Math.max(0, hit.index - start);
      const to = Math.min(span.text.length, hit.index + hit[0].length - start);
      if (from >= to) continue;
      children.push(span.text.slice(done, from), h('mark', span.text.slice(from, to)));
      done = to;
    }
    start += span.text.length;
    return styled(span, [...children, span.text.slice(done)]);
  });
}

/** Draws a line, or room for one that has not arrived. Its number is drawn by CSS, and so stays out of what is copied. */
export function lineRow(number, line, pattern) {
  return h('div.log-row', { 'data-line': number, 'data-pending': !line, 'data-continues': line?.continues },
    h('a.log-number', { href: `#L${number}`, tabindex: -1, draggable: 'false', 'aria-label': `Line ${number}`, 'data-number': number }),
    h('span.log-text', line && (line.spans.length ? content(line.spans, pattern) : h('br'))));
}

/** Draws a heading from what the host knows of the step. Nothing that a job prints can look like one. */
export function headingRow({ step, first, open }, toggle) {
  return h('div.log-heading', { 'data-line': first },
    h('button', { type: 'button', 'aria-expanded': String(open), onclick: toggle },
      icon('chevron'), statusIcon(step.state), h('span.clip', foreign(step.name)),
      Boolean(step.exit_code) && h('span.log-exit', `exit ${step.exit_code}`),
      h('span.log-duration', stepDuration(step))));
}
