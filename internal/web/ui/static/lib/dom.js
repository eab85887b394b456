// The one place where elements are made. A string is always text here, and never markup.

// These would reorder or hide the text around them, so they are shown by number.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

/** Returns text with its control and direction characters spelled out. */
export function inert(text) {
  return String(text).replace(INVISIBLE, (c) => `⟨U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, '0')}⟩`);
}

const present = (value) => value !== null && value !== undefined && value !== false;

function nodes(children) {
  return children.flat(Infinity).filter((child) => present(child) && child !== '').map((child) => (child instanceof Node ? child : inert(child)));
}

function build(element, classes, children) {
  const hasProperties = children[0]?.constructor === Object;
  for (const [name, value] of Object.entries(hasProperties ? children[0] : {})) {
    if (!present(value)) continue;
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (name === 'style') Object.entries(value).forEach(([property, v]) => element.style.setProperty(property, v));
    else if (name === 'title' || name === 'aria-label') element.setAttribute(name, inert(value));
    else element.setAttribute(name, value === true ? '' : value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const node of nodes(children.slice(hasProperties ? 1 : 0))) element.append(node);
  return element;
}

/**
 * Makes an element, as in h('a.button', {href, onclick}, 'Text', child). The attributes are optional.
 * Children that are null, undefined or false are left out.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  return build(document.createElement(tag), classes, children);
}

/** Is h for SVG. */
export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), classes, children);
}

/** Sets apart a stranger's text, so that its direction cannot change the order of ours. */
export const foreign = (text) => h('bdi', text);

/** Is foreign for what is read character by character: hosts, paths, hashes. */
export const code = (text) => h('bdi.mono', { dir: 'ltr' }, text);

/** Changes what an element holds. If the focus was on something with a data-key, its successor gets it. */
function keepingFocus(element, change) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  change();
  if (key) [...element.querySelectorAll('[data-key]')].find((e) => e.dataset.key === key)?.focus({ preventScroll: true });
}

/** Replaces what an element holds. */
export function fill(element, ...children) {
  keepingFocus(element, () => element.replaceChildren(...nodes(children)));
  return element;
}

/** Is fill for what is drawn again and again: a child that has not changed stays, and so a press or a selection on it is not lost. All must be elements. */
export function refill(element, ...children) {
  const next = nodes(children);
  if (next.length !== element.childNodes.length) return void fill(element, next);
  keepingFocus(element, () => [...element.childNodes].forEach((child, i) => child.isEqualNode(next[i]) || child.replaceWith(next[i])));
}

/** Has a screen reader say something. */
export function announce(text) {
  fill(document.getElementById('announcer'), text);
}

export function setTitle(...parts) {
  document.title = [...parts.map(inert), 'Firebreak'].join(' · ');
}
