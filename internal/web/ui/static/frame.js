// The bar at the top of every page: sections, theme, and who is signed in.
import { h, fill, announce, foreign } from './lib/dom.js';
import { signInURL } from './lib/api.js';
import { dialog } from './lib/dialog.js';
import { shortcut, showShortcuts } from './lib/keys.js';
import { preference } from './lib/preference.js';
import { me, signOut } from './lib/session.js';
import { badge, iconButton } from './lib/widgets.js';

const SECTIONS = [
  { label: 'Jobs', path: '/', key: 'j', covers: /^\/(jobs\/|$)/ },
  { label: 'Audit', path: '/audit', key: 'a', covers: /^\/audit/, audit: true },
  { label: 'Hosts', path: '/hosts', key: 'h', covers: /^\/hosts/, audit: true },
];

const THEMES = { system: { icon: 'screen', next: 'light' }, light: { icon: 'sun', next: 'dark' }, dark: { icon: 'moon', next: 'system' } };
const theme = preference('theme', 'system');
const currentTheme = () => THEMES[theme.get()] ?? THEMES.system;

function nextTheme() {
  theme.set(currentTheme().next);
  document.documentElement.dataset.theme = theme.get();
  announce(`Theme: ${theme.get()}`);
  drawAccount();
}

function drawAccount() {
  const leave = () => signOut().catch((error) => dialog('You are still signed in', h('p', error.message)));
  fill(document.getElementById('account'),
    h('span.desktop-only', iconButton('keyboard', 'Keyboard shortcuts', showShortcuts)),
    iconButton(currentTheme().icon, `Theme: ${theme.get()}. Switch to ${currentTheme().next}`, nextTheme, { 'data-key': 'theme' }),
    me.signedIn && [h('span.who', h('span.clip', foreign(me.name)), me.role && badge('plain', me.role)), iconButton('out', 'Sign out', leave)],
    !me.signedIn && location.pathname !== '/signin' && h('a.button', { href: signInURL() }, 'Sign in'));
}

export function drawFrame() {
  const sections = SECTIONS.filter((section) => me.audits || !section.audit);
  fill(document.getElementById('sections'), sections.map(({ label, path, covers }) => h('a', { href: path, 'aria-current': covers.test(location.pathname) && 'page' }, label)));
  drawAccount();
  // Following the link would replace a link to a line, and add to the history.
  document.querySelector('.skip').addEventListener('click', (event) => {
    event.preventDefault();
    document.getElementById('main').focus();
  });
  shortcut('?', 'These shortcuts', showShortcuts);
  shortcut('t', 'Switch the theme', nextTheme);
  for (const { label, path, key } of sections) shortcut(`g ${key}`, `Go to ${label}`, () => location.assign(path));
}
