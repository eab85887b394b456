// The chained events of a record, a page at a time.
import { h, code } from '../lib/dom.js';
import { number, words } from '../lib/format.js';
import { load } from '../lib/states.js';
import { badge, card } from '../lib/widgets.js';

const PAGE = 100;
const LONGEST_SUMMARY = 300;

function row(line) {
  const { seq, prev, step, time, ...rest } = line;
  const [kind, body] = Object.entries(rest)[0] ?? ['unknown', {}];
  const denied = body.verdict === 'denied' || body.refused || kind === 'drop';
  const summary = Object.entries(body).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(' ').slice(0, LONGEST_SUMMARY);
  const whole = h('pre');
  const details = h('details', { ontoggle: () => whole.firstChild || whole.append(code(JSON.stringify(line, null, 2))) },
    h('summary', h('span.muted.seq', number(seq)), h('time.muted.mono', { datetime: time }, new Date(time).toISOString().slice(11, 23)),
      h('span.kind', badge(denied ? 'bad' : kind === 'guest_claim' ? 'warn' : 'plain', words(kind), denied && ', denied')), h('span.clip', code(summary))),
    whole);
  return h('li', details);
}

export function eventsCard(routes) {
  const element = h('div');
  const turn = (label, from) => h('button.button', { type: 'button', 'data-key': label, onclick: () => page(from, true) }, label);
  const page = (from, quiet) => load(element, () => routes.get('events', { from, limit: PAGE }), ({ events, next }) => card(
    { title: 'Events', note: 'Written by the host. Each holds the hash of the one before. Times are in UTC.' },
    h('ol.events', events.map(row)),
    Boolean(from > 1 || next) && h('div.card-foot', from > 1 && turn('Earlier', Math.max(1, from - PAGE)), next && turn('Later', next))), { quiet });
  page(1);
  return element;
}
