// The small parts that every page is put together from.
import { h, fill, announce } from './dom.js';
import { icon } from './icons.js';
import { number } from './format.js';

export const badge = (tone, ...content) => h('span.badge', { 'data-tone': tone }, ...content);

export function notice(tone, iconName, ...content) {
  return h('div.notice', { 'data-tone': tone }, icon(iconName), h('div.notice-body', ...content));
}

export function heading(title, description, ...actions) {
  return h('div.heading', h('div', h('h1', title), h('p.muted', description)), h('div.actions', actions));
}

/** Makes a titled box. What is "aside" goes at the other end of the title's line. */
export function card({ title, note, aside }, ...content) {
  return h('section.card', h('header.card-head', h('div', h('h2', title), note && h('p.muted', note)), aside && h('div.actions', aside)), ...content);
}

/** Lists [name, value] pairs, but for those with no value. */
export function facts(pairs) {
  return h('dl.facts', pairs.filter((pair) => pair?.[1]).map(([name, value]) => h('div', h('dt', name), h('dd', value))));
}

/** Shows headline figures, each [label, value, tone]. */
export function figures(list) {
  return h('dl.figures', list.map(([label, value, tone]) => h('div', { 'data-tone': tone }, h('dt', label), h('dd', value))));
}

export function iconButton(iconName, label, onclick, attributes) {
  return h('button.button.quiet.square', { type: 'button', 'aria-label': label, title: label, onclick, ...attributes }, icon(iconName));
}

export const downloadLink = (href, label) => h('a.button', { href, download: true }, icon('download'), label);

/** Puts text on the clipboard, and reports whether that worked. */
export async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // A page that came over plain HTTP has only the older way.
  document.addEventListener('copy', (event) => {
    event.clipboardData.setData('text/plain', text);
    event.preventDefault();
  }, { once: true });
  return document.execCommand('copy');
}

export function copyButton(text, label) {
  const button = iconButton('copy', label, async () => {
    const done = await copy(text);
    announce(done ? 'Copied' : 'The browser refused to copy');
    fill(button, icon(done ? 'check' : 'close'));
    setTimeout(() => fill(button, icon('copy')), 1500);
  });
  return button;
}

const ROWS_AT_ONCE = 200;

/**
 * Makes a table from columns {title, cell(row), kind}, where kind is a class such as "number".
 * On a phone each row becomes a block. A long table grows on request.
 */
export function table(label, columns, rows, tone = () => null) {
  const body = h('tbody');
  const more = h('button.button', { type: 'button', onclick: grow });
  const foot = h('div.card-foot', more);
  function grow() {
    const next = rows.slice(body.childElementCount, body.childElementCount + ROWS_AT_ONCE);
    body.append(...next.map((row) => h('tr', { 'data-tone': tone(row) }, columns.map((c) => h('td', { class: c.kind, 'data-title': c.title }, c.cell(row))))));
    const left = rows.length - body.childElementCount;
    fill(more, `Show more (${number(left)} left)`);
    foot.hidden = left === 0;
  }
  grow();
  const head = h('thead', h('tr', columns.map((c) => h('th', { scope: 'col', class: c.kind }, c.title))));
  return h('div.table', h('table', { 'aria-label': label }, head, body), foot);
}
