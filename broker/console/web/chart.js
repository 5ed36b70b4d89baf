// Lines over time.

import { card, el, legend, svg } from './parts.js';

const width = 600, height = 170, left = 74, right = 10, top = 8, bottom = 22;
const shortestSpan = 60000, longestGap = 5000;

// ceiling is a round number of units whose half is round too.
function ceiling(most, base) {
  const unit = base ** Math.max(0, Math.floor(Math.log(most) / Math.log(base)));
  const power = 10 ** Math.floor(Math.log10(most / unit));
  const steps = [1, 2, 4, 6, 10].find(step => step * power * unit >= most) * power;
  return (base > 1000 && steps >= 1000 ? base : steps) * unit;
}

// A line is [key of a point, label, colour]. A point that lacks the key leaves a gap.
export function chart(title, points, lines, format, { base = 10, least = 1 } = {}) {
  const end = points.at(-1)?.time ?? Date.now(), start = Math.min(points[0]?.time ?? end, end - shortestSpan);
  const most = ceiling(Math.max(least, ...lines.flatMap(([key]) => points.map(p => p[key] ?? 0))), base);
  const x = time => left + ((time - start) / (end - start)) * (width - left - right);
  const y = value => top + (1 - value / most) * (height - top - bottom);
  const path = key => points.map((p, i) => {
    if (p[key] == null) return '';
    const joined = points[i - 1]?.[key] != null && p.time - points[i - 1].time < longestGap;
    return `${joined ? 'L' : 'M'}${x(p.time).toFixed(1)} ${y(p[key]).toFixed(1)}${joined ? '' : 'h0'}`;
  }).join('');
  const latest = key => (points.at(-1)?.[key] == null ? '–' : format(points.at(-1)[key]));
  return card(title, legend(lines.map(([key, label, colour]) => [colour, `${label} ${latest(key)}`])),
    svg('svg', { viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': title },
      [0, most / 2, most].map(value => [
        svg('line', { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
        svg('text', { x: left - 8, y: y(value) + 4, 'text-anchor': 'end' }, value ? format(value) : '0')]),
      [[start, 'start'], [(start + end) / 2, 'middle'], [end, 'end']].map(([time, anchor]) =>
        svg('text', { x: x(time), y: height - 4, 'text-anchor': anchor }, new Date(time).toISOString().slice(11, 19) + (anchor === 'end' ? ' UTC' : ''))),
      lines.map(([key, , colour]) => svg('path', { class: colour, d: path(key) }))));
}

export const charts = (...children) => el('div.charts', {}, children);
