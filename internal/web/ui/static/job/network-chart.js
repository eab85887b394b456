// Hosts against time, under the steps that were running. A bar is a connection, and a cross a denial.
import { h, foreign } from '../lib/dom.js';
import { icon } from '../lib/icons.js';
import { bytes, count, duration } from '../lib/format.js';
import { hostName, hostText } from './hosts.js';
import { scaleOf } from './scale.js';
import { stepName } from './steps.js';
import { soFar } from './timeline.js';

// The table below the chart has the rest. Each verdict has its own share, so that neither can crowd the other out.
const MOST_LANES = 15;

export const traffic = (of) => [h('span', { title: 'Received' }, `↓ ${bytes(of.bytes_down)}`), ' ', h('span.muted', { title: 'Sent' }, `↑ ${bytes(of.bytes_up)}`)];

function mark(scale, steps, host, m, most) {
  const when = `${stepName(steps, m.step)}, at ${duration(scale.offset(m))}`;
  if (m.verdict === 'denied') {
    return h('i.chart-denial', { style: scale.place(m), title: `${count(m.count, m.kind)} denied: ${host.explanation}\n${when}` }, icon('close'));
  }
  const weight = Math.sqrt((m.bytes_up + m.bytes_down) / most);
  const what = m.open ? 'still open' : `${bytes(m.bytes_down)} received, ${bytes(m.bytes_up)} sent in ${duration(m.duration_ms)}`;
  return h('i.chart-bar.flow', {
    style: { ...scale.place(m, m.open ? scale.length - scale.offset(m) : m.duration_ms), '--weight': weight.toFixed(2) },
    'data-open': m.open,
    title: `${count(m.count, 'connection')}: ${what}\n${when}`,
  });
}

export function networkChart(network, allSteps) {
  const steps = allSteps.filter((step) => step.started_at).map(soFar);
  const scale = scaleOf([...steps, ...network.timeline]);
  const marks = Map.groupBy(network.timeline, (m) => m.host);
  const most = network.timeline.reduce((n, m) => Math.max(n, m.bytes_up + m.bytes_down), 1);
  const lanes = ['denied', 'allowed'].flatMap((verdict) => network.hosts.filter((host) => host.verdict === verdict).slice(0, MOST_LANES));
  const bands = (named) => steps.map((step) => h('span.chart-band', { style: scale.place(step), title: named && step.name }, named && foreign(step.name)));

  function lane(host) {
    const denied = host.verdict === 'denied';
    return h('li.chart-row.lane', { 'data-tone': denied ? 'bad' : 'busy' },
      h('div.chart-label', { title: hostText(host) }, icon(denied ? 'ban' : 'globe'), h('span.clip', hostName(host))),
      h('div.chart-track', { 'aria-hidden': 'true' }, bands(false), (marks.get(host.id) ?? []).map((m) => mark(scale, steps, host, m, most))),
      h('div.chart-value', denied ? h('strong', `${count(host.count, 'denial')}`) : traffic(host)));
  }

  return h('div.chart.network',
    h('div.chart-row.head', h('div.chart-label.muted', 'Step'), h('div.chart-track.named', bands(true))),
    h('ul', lanes.map(lane)),
    h('div.chart-row.head', h('div.chart-label.muted', lanes.length < network.hosts.length && `${count(network.hosts.length - lanes.length, 'more host')} in the table`), scale.axis()));
}

export const legend = () => h('div.legend',
  h('span.inline', { 'data-tone': 'busy' }, h('i.chart-bar'), 'Connection, thicker for more bytes'),
  h('span.inline', { 'data-tone': 'bad' }, h('i.chart-denial', icon('close')), 'Denied'));
