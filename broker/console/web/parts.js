// What pages are built of. A string only ever becomes a text node, never markup.

import { query } from './api.js';
import { count, visible } from './format.js';

export const pageSize = 100;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(child => child != null && child !== false));
  return node;
}

// el takes a tag with its classes, as in 'div.card.empty'.
export function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split('.');
  return fill(document.createElement(tag), { class: classes.join(' ') || null, ...attributes }, children);
}

export const svg = (tag, attributes, ...children) => fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

export const text = value => el('span.text', {}, visible(value));
export const marked = (kind, ...children) => el('span.' + kind, {}, children);
export const tag = label => marked('tag', label);
export const href = (page, parameters = {}) => `#/${page}${query(parameters)}`;
export const link = (page, parameters, ...children) => el('a', { href: href(page, parameters) }, children);
export const card = (title, ...children) => el('section.card', {}, title && el('h2', {}, title), children);
export const empty = (...children) => el('div.card.empty', {}, children);
export const notice = (kind, message) => el(`p.card.notice.${kind}`, { role: kind === 'good' ? 'status' : 'alert' }, visible(message));
export const tiles = (...children) => el('div.tiles', {}, children);
export const tile = (title, figure, note) => el('div.card', {}, el('p.faint', {}, title), el('p.figure', {}, figure), el('p.faint', {}, note));
export const legend = entries => el('div.row.legend', {}, entries.map(([colour, label]) => el('span', {}, el('span.swatch.' + colour, {}), label)));

// A column is [heading, cell of an item, class].
export function table(items, ...columns) {
  const cell = (name, kind, content) => el(kind ? `${name}.${kind}` : name, {}, content);
  return el('table', {},
    el('thead', {}, el('tr', {}, columns.map(([heading, , kind]) => cell('th', kind, heading)))),
    el('tbody', {}, items.map(item => el('tr', {}, columns.map(([, show, kind]) => cell('td', kind, show(item)))))));
}

export const skipOf = parameters => Math.max(0, parseInt(parameters.skip, 10) || 0);

export function pager(page, parameters, total) {
  const skip = skipOf(parameters), last = Math.floor((total - 1) / pageSize) * pageSize;
  if (total <= pageSize && skip === 0) return null;
  const step = (label, to, possible) => (possible ? link(page, { ...parameters, skip: Math.max(0, to) }, label) : marked('faint', label));
  return el('div.row.pager', {},
    marked('faint', `${count(Math.min(skip + 1, total))}–${count(Math.min(skip + pageSize, total))} of ${count(total)}`),
    step('First', 0, skip > 0), step('Previous', skip - pageSize, skip > 0), step('Next', skip + pageSize, skip < last), step('Last', last, skip < last));
}

// search changes a page's parameters in place, so that the field keeps the focus.
export function search(page, parameters, refresh) {
  let typing;
  return el('input', {
    type: 'search', placeholder: 'Search by name', 'aria-label': 'Search by name', value: parameters.search,
    input: event => {
      Object.assign(parameters, { search: event.target.value || null, skip: null });
      history.replaceState(null, '', href(page, parameters));
      clearTimeout(typing);
      typing = setTimeout(refresh, 150);
    },
  });
}

const tiers = [['archived', 'Archived only'], ['both', 'Hot and archived'], ['hot', 'Hot only']];

export const tiersLegend = () => legend(tiers);

// tiersBar takes each tier's count of offsets, oldest first, and for a partition the first offset.
export function tiersBar(sizes, first) {
  const parts = tiers.flatMap(([colour, label], i) => {
    const from = first + sizes.slice(0, i).reduce((a, b) => a + b, 0);
    const title = `${label}: ${first == null ? count(sizes[i]) + ' offsets' : `offsets ${count(from)} to ${count(from + sizes[i] - 1)}`}`;
    const part = el('div.' + colour, { title });
    part.style.flexGrow = sizes[i];
    return sizes[i] > 0 ? [part] : [];
  });
  return el('div.bar', { role: 'img', 'aria-label': parts.map(part => part.title).join('. ') || 'No records' }, parts);
}
