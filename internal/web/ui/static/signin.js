// Signing in, through GitHub or with a token.
import { h, fill, code, foreign, setTitle } from './lib/dom.js';
import { withQuery } from './lib/api.js';
import { me, send } from './lib/session.js';
import { sentence } from './lib/states.js';
import { notice } from './lib/widgets.js';

const PROBLEMS = new Map([
  ['denied', 'You declined on GitHub, so you are not signed in.'],
  ['expired', 'That sign-in was begun too long ago, or in another browser. Try again.'],
  ['unavailable', 'GitHub could not confirm who you are. Try again; the daemon’s log has the cause.'],
  ['not_set_up', 'Sign-in through GitHub is not set up here. Use a token.'],
]);

/** Returns where to go afterwards. Anyone can write the link that led here, so it must be one of these pages. */
function destination(next) {
  return /^\/(audit|hosts|jobs\/[\w-]+)?([?#]|$)/.test(next ?? '') ? next : '/';
}

function tokenForm(next, complain) {
  const input = h('input', { type: 'password', required: true, autocomplete: 'off' });
  async function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim();
    if (!/^[!-~]+$/.test(token)) return complain('That is not a token. Paste it with nothing around it.');
    await send('/auth/token', undefined, { Authorization: `Bearer ${token}` }).then(() => location.assign(next), (error) => complain(sentence(error.message)));
  }
  return h('form', { onsubmit },
    h('label.field', h('span', 'API token'), input),
    h(`button.button.large${me.hasGitHub ? '' : '.primary'}`, { type: 'submit' }, 'Sign in with the token'),
    h('span.sub', 'An operator makes one with ', code('firebreak token create'), '.'));
}

export function show(main) {
  const query = new URLSearchParams(location.search);
  const next = destination(query.get('next'));
  const problem = h('div', { role: 'alert' });
  const complain = (text) => fill(problem, text && notice('bad', 'alert', text));
  setTitle('Sign in');
  complain(PROBLEMS.get(query.get('error')));
  fill(main, h('div.card.signin',
    h('header', h('img', { src: '/static/icon.svg', alt: '', width: 44, height: 44 }), h('h1', 'Sign in'), h('p.muted', 'to see jobs, their records and the audit')),
    me.signedIn && notice('plain', 'user', 'You are signed in as ', foreign(me.name), '. ', h('a', { href: next }, 'Go on')),
    problem,
    me.hasGitHub && [h('a.button.primary.large', { href: withQuery('/auth/github', { next }) }, 'Sign in with GitHub'), h('div.or', 'or')],
    tokenForm(next, complain)));
}
