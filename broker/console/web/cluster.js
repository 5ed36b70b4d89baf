// The pages that show GET /v1/status.

import { get } from './api.js';
import { chart, charts } from './chart.js';
import { ago, bytes, count, dollars, duration, perSecond, rate, several } from './format.js';
import { card, el, marked, notice, pageSize, pager, skipOf, table, tag, text, tile, tiles } from './parts.js';

const status = () => get('v1/status');

function problems(s) {
  return s.problems.length ? s.problems.map(p => notice(p.critical ? 'critical' : 'warning', p.text)) : notice('good', 'The cluster is healthy.');
}

const share = (n, of) => marked(n < of ? 'warning' : 'plain', `${n} of ${of}`);

function nodeTable(s) {
  return card('Nodes', table(s.nodes,
    ['Node', n => [String(n.id), n.id === s.controller && tag('controller')]],
    ['State', n => marked(!n.up ? 'critical' : n.state === 'active' ? 'good' : 'warning', n.up ? n.state : 'down')],
    ['Kafka', n => text(n.kafka)],
    ['Rack', n => text(n.rack || '–')],
    ['Replicas in sync', n => share(n.in_sync, n.replicas), 'number'],
    ['Leads', n => count(n.leads), 'number'],
    ['Load', n => rate(n.bytes_per_second), 'number'],
    ['Disk free', n => (n.vitals ? bytes(n.vitals.disk_free_bytes) : '–'), 'number'],
    ['Started', n => (n.vitals ? ago(n.vitals.started) : '–'), 'number'],
    ['Version', n => text(n.vitals?.version ?? '–')]));
}

function originTable(s) {
  const kinds = { unreachable: 'critical', silent: 'warning' };
  return s.origins.length > 0 && card('Origins that this read replica follows', table(s.origins,
    ['Bucket', o => text(o.url)],
    ['State', o => marked(kinds[o.state] ?? 'good', o.state)],
    ['Topics', o => count(o.topics), 'number'],
    ['Lag', o => (o.last_wrote ? duration(o.lag_seconds) : '–'), 'number'],
    ['Records behind', o => count(o.lag_records), 'number'],
    ['Last wrote', o => (o.last_wrote ? ago(o.last_wrote) : '–'), 'number']));
}

export const overview = () => ({
  title: 'Overview',
  async load() {
    const s = await status(), now = s.history.at(-1) ?? {}, b = s.bucket;
    return [
      problems(s),
      tiles(
        tile('Nodes up', share(s.nodes.filter(n => n.up).length, s.nodes.length), several(s.shards.length, 'shard')),
        tile('Topics', count(s.topics), several(s.partitions, 'partition')),
        tile('Produced', rate(now.produced_bytes ?? 0), `${rate((now.hot_read_bytes ?? 0) + (now.cold_read_bytes ?? 0))} read`),
        tile('Archive lag', duration(b.archive_lag_seconds), `${bytes(b.unarchived_bytes)} waiting`),
        s.origins.length > 0 && tile('Replica lag', duration(Math.max(...s.origins.map(o => o.lag_seconds))), several(s.origins.length, 'origin')),
        tile(s.origins.length ? 'In its own bucket' : 'In the bucket', bytes(b.bytes), b.folder ? 'in a folder' : `about ${dollars(b.monthly_dollars)} a month`)),
      charts(
        chart('Throughput', s.history, [['produced_bytes', 'Produced', 'hot'], ['hot_read_bytes', 'Read hot', 'both'], ['cold_read_bytes', 'Read from the bucket', 'archived']],
          rate, { base: 1024, least: 1000 }),
        chart('Produce latency', s.history, [['produce_p50_seconds', 'p50', 'archived'], ['produce_p99_seconds', 'p99', 'hot']], duration, { least: 0.001 })),
      originTable(s),
      nodeTable(s),
    ];
  },
});

// Shards that are in trouble come first.
const trouble = shard => (shard.leader < 0 ? 2 : Number(shard.in_sync.length < shard.replicas.length));

export const nodes = parameters => ({
  title: 'Nodes and shards',
  async load() {
    const s = await status(), skip = skipOf(parameters);
    const load = (key, format) => shard => (shard.load ? format(shard.load[key]) : '–');
    return [problems(s), nodeTable(s), card('Shards',
      table(s.shards.sort((a, b) => trouble(b) - trouble(a)).slice(skip, skip + pageSize),
        ['Shard', shard => String(shard.id)],
        ['Health', shard => [marked('good', 'ok'), marked('warning', 'under-replicated'), marked('critical', 'no leader')][trouble(shard)]],
        ['Leader', shard => (shard.leader < 0 ? '–' : String(shard.leader))],
        ['Replicas', replicas],
        ['Partitions', shard => count(shard.partitions), 'number'],
        ['Load', shard => rate(shard.bytes_per_second), 'number'],
        ['Hot tier', load('hot_bytes', bytes), 'number'],
        ['Archived', load('archived_bytes', bytes), 'number'],
        ['Waiting', load('unarchived_bytes', bytes), 'number'],
        ['Archive lag', load('archive_lag_seconds', duration), 'number']),
      pager('nodes', parameters, s.shards.length))];
  },
});

export const replicas = of => of.replicas.map((node, i) => [i > 0 && ', ', of.in_sync.includes(node) ? String(node) : marked('warning', `${node} (behind)`)]);

// The user's own prices are kept in the browser.
const priceOf = (key, b) => Number(localStorage.getItem('price.' + key) ?? b.prices[key]);

export const bucket = (_, refresh) => ({
  title: 'Bucket',
  async load() {
    const s = await status(), b = s.bucket;
    const items = [
      ['Storage', 'gib_month', bytes(b.bytes), b.bytes / 2 ** 30, 'a GiB-month'],
      ['Writes and listings', 'million_writes', count(b.monthly_writes), b.monthly_writes / 1e6, 'a million'],
      ['Reads', 'million_reads', count(b.monthly_reads), b.monthly_reads / 1e6, 'a million'],
    ].map(([name, key, amount, units, per]) => ({ name, key, amount, per, cost: units * priceOf(key, b) }));
    const price = item => el('label', {}, '$', el('input', {
      type: 'number', min: 0, step: 'any', value: priceOf(item.key, b), 'aria-label': `Price of ${item.name}`,
      change: ({ target }) => {
        if (target.value !== '' && target.validity.valid) localStorage.setItem('price.' + item.key, target.value);
        else localStorage.removeItem('price.' + item.key);
        refresh();
      },
    }), item.per);
    return [
      el('p.faint', {}, text(b.url)),
      tiles(
        tile(s.origins.length ? 'In its own bucket' : 'In the bucket', bytes(b.bytes), 'of records that are kept'),
        tile('Waiting', bytes(b.unarchived_bytes), `for at most ${duration(b.archive_lag_seconds)}`),
        tile('Estimated bill', dollars(items.reduce((sum, item) => sum + item.cost, 0)), b.folder ? 'a month, if this folder were in a cloud' : 'a month')),
      charts(
        card('A month', table(items, ['Item', item => item.name], ['Amount', item => item.amount, 'number'], ['Price', price], ['Cost', item => dollars(item.cost), 'number']),
          el('p.faint', {}, 'Requests go on at the rate of the last ten minutes. Prices are assumed, after S3 Standard, until you change them. ' +
            'Traffic between regions and objects that wait to be deleted are extra.')),
        chart('Requests', s.history, [['bucket_writes', 'Writes', 'both'], ['bucket_reads', 'Reads', 'archived'], ['bucket_failures', 'Failures', 'hot']], perSecond)),
      originTable(s),
    ];
  },
});
