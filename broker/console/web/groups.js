// The pages of consumer groups.

import { get } from './api.js';
import { count, several, visible } from './format.js';
import { card, el, empty, link, marked, notice, pageSize, pager, search, skipOf, table, text, tile, tiles } from './parts.js';

const shownTopics = 5;

const state = g => marked({ Stable: 'good', Empty: 'faint' }[g.state] ?? 'warning', g.state);
const topicLink = name => link('topic', { name }, text(name));

function topicLinks({ topics }) {
  return [topics.slice(0, shownTopics).map((name, i) => [i > 0 && ', ', topicLink(name)]), topics.length > shownTopics && ` and ${count(topics.length - shownTopics)} more`];
}

export const groups = (parameters, refresh) => ({
  title: 'Groups',
  controls: search('groups', parameters, refresh),
  async load() {
    const list = await get('v1/groups', { search: parameters.search, skip: skipOf(parameters), limit: pageSize });
    if (list.total === 0) {
      return empty(parameters.search ? 'No group has that in its name.' : 'There are no groups that you may see. One appears when a consumer joins it or commits an offset.');
    }
    return card(null, table(list.groups,
      ['Group', g => link('group', { name: g.name }, text(g.name || '(no name)'))],
      ['State', state],
      ['Members', g => count(g.member_count), 'number'],
      ['Lag', g => (g.error ? el('span.warning', { title: visible(g.error) }, `≥ ${count(g.lag)}`) : count(g.lag)), 'number'],
      ['Topics', topicLinks]),
    pager('groups', parameters, list.total));
  },
});

export const group = parameters => ({
  title: parameters.name ?? '',
  section: 'groups',
  async load() {
    const g = await get('v1/group', { name: parameters.name, skip: skipOf(parameters), limit: pageSize });
    const offset = o => (o.offset == null ? '–' : link('records', { topic: o.topic, partition: o.partition, from: o.offset }, count(o.offset)));
    return [
      g.error && notice('warning', g.error),
      tiles(tile('State', state(g), `${g.protocol} protocol`), tile('Members', count(g.member_count), several(g.topics.length, 'topic')),
        tile('Lag', count(g.lag), `over ${several(g.total, 'partition')}`)),
      g.total === 0 ? empty('This group has no offsets.') : card('Offsets, with the most lag first', table(g.offsets,
        ['Topic', o => topicLink(o.topic)],
        ['Partition', o => String(o.partition), 'number'],
        ['Committed', offset, 'number'],
        ['End', o => count(o.end), 'number'],
        ['Lag', o => count(o.lag), 'number'],
        ['Member', o => text(o.member ?? '–')]),
      pager('group', parameters, g.total)),
      g.members.length > 0 && card('Members', table(g.members,
        ['Member', m => text(m.id)], ['Client ID', m => text(m.client_id)], ['Host', m => text(m.host)], ['Partitions', m => count(m.partitions), 'number'])),
    ];
  },
});
