// Keyboard shortcuts, and the dialog that lists them.
import { h } from './dom.js';
import { dialog } from './dialog.js';
import { preference } from './preference.js';

const shortcuts = new Map();
const enabled = preference('shortcuts', 'on');
let pending = '';

/** Binds a key, or two in turn such as "g j". */
export function shortcut(keys, description, run) {
  shortcuts.set(keys, { description, run });
}

export function showShortcuts() {
  const toggle = h('input', { type: 'checkbox', checked: enabled.get() === 'on', onchange: () => enabled.set(toggle.checked ? 'on' : 'off') });
  dialog('Keyboard shortcuts', [
    h('dl.shortcuts', [...shortcuts].map(([keys, { description }]) => [h('dt', description), h('dd', keys.split(' ').map((key) => h('kbd', key)))])),
    h('label.check', toggle, 'Use these shortcuts'),
  ]);
}

document.addEventListener('keydown', (event) => {
  const typing = event.target.closest?.('input, select, textarea, dialog');
  if (typing || event.ctrlKey || event.metaKey || event.altKey || enabled.get() !== 'on') return;
  const match = shortcuts.get(`${pending} ${event.key}`) ?? shortcuts.get(event.key);
  pending = match ? '' : event.key;
  if (match) {
    event.preventDefault();
    match.run();
  }
});
