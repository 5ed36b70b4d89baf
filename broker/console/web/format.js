// Numbers and users' bytes, as text.

const short = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

export const count = n => (n == null ? '–' : n.toLocaleString('en'));
export const several = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const dollars = n => n.toLocaleString('en', { style: 'currency', currency: 'USD' });
export const rate = n => bytes(n) + '/s';
export const perSecond = n => short.format(n) + '/s';

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  let unit = 0;
  for (; n >= 1000 && unit < units.length - 1; unit++) n /= 1024;
  return `${short.format(n)} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return short.format(seconds * 1000) + ' ms';
  const [length, name] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([length]) => seconds >= 2 * length) ?? [1, 's'];
  return `${Number((seconds / length).toFixed(1))} ${name}`;
}

export const ago = time => duration(Math.max(1, (Date.now() - Date.parse(time)) / 1000)) + ' ago';

// Producers choose their timestamps, so one may be beyond any calendar.
export function timestamp(millis) {
  const date = new Date(millis);
  return millis < 0 || Number.isNaN(date.getTime()) ? String(millis) : date.toISOString().replace('T', ' ').replace('Z', '');
}

// visible escapes the characters that would hide or reorder text.
export const visible = text => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, c => `\\u{${c.codePointAt(0).toString(16)}}`);

export const hex = base64 => Array.from(atob(base64), c => c.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');
