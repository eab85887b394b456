// What an answer is worth. It stands above every answer, as "nothing found" means little without it.
import { h, foreign } from '../lib/dom.js';
import { withQuery } from '../lib/api.js';
import { count, moment, number, words } from '../lib/format.js';
import { sentence } from '../lib/states.js';
import { notice } from '../lib/widgets.js';
import { recordLink } from './question.js';

// Up to this many jobs are listed without being asked for.
const FEW = 5;

function gaps({ gaps: list, unseen }) {
  const all = withQuery(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), all_gaps: 'true' });
  return h('details.gaps', { open: list.length <= FEW || location.search.includes('all_gaps') },
    h('summary', 'The jobs that it could not see into'),
    h('ul', list.map((gap) => h('li', recordLink(gap, 'network'), h('span.muted', ` ${gap.reasons.map(words).join(', ')}`, gap.detail && [': ', foreign(gap.detail)])))),
    list.length < unseen && h('p', `These are the first ${number(list.length)}. `, h('a', { href: all }, `List all ${number(unseen)}`)));
}

export function coverage(c) {
  const period = c.from ? ['Covers ', count(c.records, 'record'), ' from ', moment(c.from), ' to ', moment(c.to), '.'] : 'No record is kept for this period.';
  const element = notice(c.unseen ? 'warn' : 'plain', c.unseen ? 'eyeOff' : 'seal',
    h('p', h('strong', c.unseen ? `This answer could not see into ${count(c.unseen, 'job')}. ` : c.records > 0 && !c.removed && 'No job was hidden from this answer. '), period),
    c.removed > 0 && h('p', `Retention has removed ${count(c.removed, 'record')}, the newest from `, moment(c.removed_through), '. This says nothing of those.'),
    (c.notes ?? []).map((note) => h('p', foreign(sentence(note)))),
    c.unseen > 0 && [h('ul.bullets', c.reasons.map((reason) => h('li', `${count(reason.records, 'job')}: ${reason.explanation}`))), gaps(c)]);
  return h('section.coverage', { 'aria-label': 'Coverage' }, element);
}

/** Returns the words under "nothing found", which must claim no more than the coverage does. */
export const caveat = (c) => (c.unseen || c.removed ? 'That is not a certain no: see above for what could not be searched.' : 'That holds for the period above.');
