// Draws the frame, and hands the rest to the page that the address names.
import { h, fill } from './lib/dom.js';
import { loadSession } from './lib/session.js';
import { empty, failure, loading } from './lib/states.js';
import { drawFrame } from './frame.js';

const PAGES = [
  [/^\/$/, () => import('./jobs.js')],
  [/^\/jobs\/([^/]+)$/, () => import('./job/page.js')],
  [/^\/audit$/, () => import('./audit/page.js')],
  [/^\/hosts$/, () => import('./hosts.js')],
  [/^\/signin$/, () => import('./signin.js')],
];

const main = document.getElementById('main');
const [pattern, loadPage] = PAGES.find(([path]) => path.test(location.pathname)) ?? [];
fill(main, loading());
try {
  const [page] = await Promise.all([loadPage?.(), loadSession()]);
  drawFrame();
  if (page) page.show(main, ...pattern.exec(location.pathname).slice(1).map(decodeURIComponent));
  else fill(main, h('div.card', empty('search', 'Not found', 'There is no such page.')));
} catch (error) {
  fill(main, h('div.card', { role: 'alert' }, failure(error, () => location.reload())));
}
