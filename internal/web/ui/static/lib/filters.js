// Forms whose values are kept in the address, so that a view can be shared, reloaded and gone back to.
import { h } from './dom.js';
import { withQuery } from './api.js';

/** Returns the parameters of the address that have these names and a value. */
export function fromAddress(names) {
  return Object.fromEntries([...new URLSearchParams(location.search)].filter(([name, value]) => value && names.includes(name)));
}

export function toAddress(query) {
  const address = withQuery(location.pathname, query);
  if (address !== location.pathname + location.search) history.pushState(null, '', address);
}

/** Makes a labelled input from {name, label, placeholder}, or with options, which map values to labels, a select. */
export function field({ name, label, placeholder, options, required }) {
  const control = options
    ? h('select', { name }, Object.entries(options).map(([value, text]) => h('option', { value }, text)))
    : h('input', { name, placeholder, required, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' });
  return h('label.field', h('span', label), control);
}

export const valuesOf = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));

export function setValues(form, values) {
  for (const control of form.querySelectorAll('[name]')) control.value = values[control.name] ?? '';
}

/** Makes a form that calls apply(values) when it is submitted. */
export function filterForm(label, apply, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    apply(valuesOf(event.target));
  };
  return h('form.card.filters', { role: 'search', 'aria-label': label, onsubmit }, content);
}

/** Links to the first page and the next, of a list whose place is one parameter of the address. */
export function pager(parameter, next) {
  const query = Object.fromEntries(new URLSearchParams(location.search));
  const link = (label, place) => h('a.button', { href: withQuery(location.pathname, { ...query, [parameter]: place }), 'data-key': label }, label);
  return Boolean(query[parameter] || next) && h('nav.card-foot', { 'aria-label': 'Pages' }, query[parameter] && link('Newest'), next && link('Older', next));
}
