// The pages of topics and their records.

import { get } from './api.js';
import { replicas } from './cluster.js';
import { bytes, count, duration, hex, several, timestamp, visible } from './format.js';
import { card, el, empty, href, link, marked, pageSize, pager, search, skipOf, table, tag, text, tiersBar, tiersLegend } from './parts.js';

const recordsAtOnce = 50;

const pathOf = name => 'v1/topics/' + encodeURIComponent(name);

function health(t) {
  if (t.without_leader) return marked('critical', `${count(t.without_leader)} without a leader`);
  return t.under_replicated ? marked('warning', `${count(t.under_replicated)} under-replicated`) : marked('good', 'ok');
}

export const topics = (parameters, refresh) => ({
  title: 'Topics',
  controls: search('topics', parameters, refresh),
  async load() {
    const list = await get('v1/topics', { search: parameters.search, skip: skipOf(parameters), limit: pageSize });
    if (list.total === 0) {
      return parameters.search ? empty('No topic has that in its name.') : empty('There are no topics that you may see. To make one: ', el('code', {}, 'shadowlog topic create NAME'));
    }
    const sizes = t => [t.archived_offsets, t.both_offsets, t.hot_offsets];
    const atLeast = t => (t.partitions_counted < t.partitions ? '≥ ' : '');
    return card(null, tiersLegend(), table(list.topics,
      ['Topic', t => [link('topic', { name: t.name }, text(t.name)), t.followed && tag('followed'), t.internal && tag('internal')]],
      ['Health', health],
      ['Partitions', t => count(t.partitions), 'number'],
      ['Offsets', t => atLeast(t) + count(sizes(t).reduce((a, b) => a + b)), 'number'],
      ['In the bucket', t => atLeast(t) + bytes(t.archived_bytes), 'number'],
      ['History', t => tiersBar(sizes(t)), 'spread']),
    pager('topics', parameters, list.total));
  },
});

function history({ offsets: o, error }) {
  if (!o) return marked('critical', visible(error));
  const archived = Math.max(o.hot_start, o.archived_end);
  return tiersBar([o.hot_start - o.start, archived - o.hot_start, o.end - archived], o.start);
}

function meaning({ name, value }) {
  const n = Number(value), format = name.endsWith('.ms') ? () => duration(n / 1000) : name.endsWith('.bytes') && bytes;
  return format && n >= 1000 && Number.isSafeInteger(n) && marked('faint', ` (${format(n)})`);
}

function settings(all) {
  const rows = list => table(list, ['Setting', s => s.name, 'spread'], ['Value', s => [text(s.value), meaning(s)]]), own = all.filter(s => !s.default);
  return card('Settings', own.length ? rows(own) : el('p.faint', {}, 'Every setting has its default.'));
}

export const topic = parameters => ({
  title: parameters.name ?? '',
  section: 'topics',
  controls: link('records', { topic: parameters.name }, 'Browse records'),
  async load() {
    const t = await get(pathOf(parameters.name), { skip: skipOf(parameters), limit: pageSize });
    return [
      t.followed && el('p.faint', {}, 'This topic is another cluster’s. It is read from that one’s bucket.'),
      t.settings && settings(t.settings),
      card(several(t.total, 'partition'), tiersLegend(), table(t.partitions,
        ['Partition', p => link('records', { topic: t.name, partition: p.partition }, String(p.partition)), 'fit'],
        ['Leader', p => (p.leader < 0 ? marked('critical', 'none') : String(p.leader)), 'fit'],
        ['Replicas', replicas, 'fit'],
        ['Start', p => count(p.offsets?.start), 'number.fit'],
        ['History', history],
        ['Next offset', p => count(p.offsets?.end), 'number.fit'],
        ['Not archived', p => count(p.offsets && p.offsets.end - p.offsets.archived_end), 'number.fit']),
      pager('topic', parameters, t.total)),
    ];
  },
});

const formats = { AVRO: 'Avro', PROTOBUF: 'Protobuf', JSON: 'JSON Schema' };

function payload(p, decoded) {
  if (decoded) return [marked('faint', `${formats[decoded.type]}, schema ${decoded.schema_id}`), el('pre.text', {}, visible(decoded.text))];
  if (p === null || p === '') return marked('faint', p === null ? 'null' : 'empty');
  return typeof p === 'string' ? el('pre.text', {}, visible(p)) : [marked('faint', 'binary'), el('pre', {}, hex(p.base64))];
}

const inline = p => (p === null ? 'null' : typeof p === 'string' ? visible(p) : hex(p.base64));

function recordsForm(parameters, refresh) {
  const partition = el('input', { type: 'number', min: 0, required: '', value: parameters.partition });
  const from = el('input.wide', { value: parameters.from, placeholder: 'start, 1200, 2h ago, 2026-01-31 09:00' });
  const submit = event => {
    event.preventDefault();
    const next = href('records', { topic: parameters.topic, partition: partition.value, from: from.value || null });
    if (next === location.hash) refresh();
    else location.hash = next;
  };
  return el('form.row', { submit }, el('label', {}, 'Partition', partition), el('label', {}, 'From an offset or a time in UTC', from), el('button.main', {}, 'Show'));
}

export function records(given, refresh) {
  const parameters = { partition: 0, ...given };
  return {
    title: parameters.topic ?? '',
    section: 'topics',
    still: true,
    controls: recordsForm(parameters, refresh),
    async load() {
      const r = await get(`${pathOf(parameters.topic)}/partitions/${encodeURIComponent(parameters.partition)}/records`,
        { from: parameters.from ?? -recordsAtOnce, limit: recordsAtOnce });
      if (r.start === r.end) return empty('This partition has no committed records.');
      const step = (label, from, possible) => (possible ? link('records', { ...parameters, from }, label) : marked('faint', label));
      const steps = () => el('div.row.pager', {},
        marked('faint', `Offsets ${count(r.start)} to ${count(r.end - 1)}`),
        step('Oldest', 'start', r.from > r.start), step('Older', Math.max(r.start, r.from - recordsAtOnce), r.from > r.start),
        step('Newer', r.next, r.next < r.end), step('Newest', -recordsAtOnce, r.next < r.end));
      return card(null, steps(), r.records.length === 0 ? el('p.empty', {}, 'There is no record from there on.') : table(r.records,
        ['Offset', record => count(record.offset), 'number.fit'],
        ['Time, UTC', record => timestamp(record.timestamp), 'fit'],
        ['Key', record => (record.cut && record.key === null ? '' : payload(record.key, record.key_text)), 'side'],
        ['Value', record => [!(record.cut && record.value === null) && payload(record.value, record.value_text), record.cut && marked('warning', 'This record is too large to show whole.')]],
        ['Headers', record => record.headers?.map(h => el('pre.text', {}, `${inline(h.key)}: ${inline(h.value)}`)), 'side'],
        ['Size', record => bytes(record.size), 'number.fit']),
      r.records.length > 10 && steps());
    },
  };
}
