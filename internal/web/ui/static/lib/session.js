// Who is asking. This only decides what is offered: the daemon judges every request itself.
import { get, post } from './api.js';

export const me = { signedIn: false };

export async function loadSession() {
  const caller = await get('me');
  Object.assign(me, {
    signedIn: caller.signed_in,
    name: caller.name,
    role: caller.role,
    audits: caller.can_audit,
    hasGitHub: caller.github_sign_in,
    csrfToken: caller.csrf_token,
  });
}

/** Makes a request that changes something. */
export const send = (url, body, headers) => post(url, body, { ...(me.csrfToken && { 'X-CSRF-Token': me.csrfToken }), ...headers });

export async function signOut() {
  await send('/auth/signout');
  location.assign('/signin');
}
