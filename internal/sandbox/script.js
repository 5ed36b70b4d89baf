// What a script finds around it. It is called once for each instance, with the worker's native functions.
(function (decode, print, pairs) {
  "use strict";
  const { parse, stringify } = JSON;

  class Bytes extends Uint8Array {
    text() { return decode(this, true); }
    json() { return parse(decode(this, true)); }
    toString() { return decode(this, true); }
    toJSON() { return decode(this, false); }
  }

  function show(value) {
    if (value instanceof Bytes) return decode(value, false);
    if (typeof value !== "object" || value instanceof Error) return String(value);
    try {
      return stringify(value);
    } catch {
      return String(value);
    }
  }

  const log = (...values) => print(values.map(show).join(" "));
  const env = Object.create(null);
  for (const [name, value] of parse(pairs)) env[name] = value;
  Object.assign(globalThis, { Bytes, env: Object.freeze(env), console: { log, debug: log, info: log, warn: log, error: log } });
  return Bytes;
})
