import { h, fill } from './dom.js';
import { notice } from './widgets.js';

/** Opens a modal dialog. With an action {label, danger, run}, it asks first, and stays open to say why if that fails. */
export function dialog(title, content, action) {
  const problem = h('div', { role: 'alert' });
  async function confirm({ currentTarget: button }) {
    button.disabled = true;
    try {
      await action.run();
      element.close();
    } catch (error) {
      fill(problem, notice('bad', 'alert', error.message));
      button.disabled = false;
    }
  }
  const element = h('dialog', { 'aria-labelledby': 'dialog-title', onclose: () => element.remove() },
    h('h2', { id: 'dialog-title' }, title),
    h('div.dialog-body', content, problem),
    h('div.dialog-actions',
      h('button.button', { type: 'button', autofocus: true, onclick: () => element.close() }, action ? 'Go back' : 'Close'),
      action && h(`button.button.${action.danger ? 'danger' : 'primary'}`, { type: 'button', onclick: confirm }, action.label)));
  document.body.append(element);
  element.showModal();
}
