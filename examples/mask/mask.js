// Masks an ID number in JSON records: {"ssn": "123-45-6789"} becomes {"ssn": "***6789"}.
//
// The field is named by the variable FIELD, or else is "ssn", and is found at any depth. The text is edited in place,
// so all else stays as it is: JSON.parse and JSON.stringify would round integers past 2^53.
//
// A record whose key or one of whose headers is that number too is rejected, since masking keys would merge them.
// No other place is searched, such as free text or JSON within a string.

const field = env.FIELD || "ssn";

function transform(record) {
  if (record.value === null) return record; // a tombstone
  let text;
  try {
    text = record.value.text();
    JSON.parse(text);
  } catch {
    // The parser's own error would quote the record.
    throw new Error("the value is not JSON");
  }
  const parts = [];
  let copied = 0;
  for (let at = text.indexOf('"'); at >= 0; at = text.indexOf('"', at)) {
    const name = text.slice(at, stringEnd(text, at));
    at = skipSpace(text, at + name.length);
    if (text[at] !== ":" || unquote(name) !== field) continue;
    const start = skipSpace(text, at + 1);
    at = valueEnd(text, start);
    const value = text.slice(start, at);
    const number = numberIn(value);
    if (isElsewhere(record, number)) throw new Error("the number is also in the key or a header");
    // The last 4 digits of a number are kept, and so are null, true and false.
    parts.push(text.slice(copied, start), "ntf".includes(value[0]) ? value : `"***${number.slice(-4)}"`);
    copied = at;
  }
  record.value = parts.join("") + text.slice(copied);
  return record;
}

// Gives the digits of a string or a number that has more than 4.
function numberIn(value) {
  if ("[{".includes(value[0])) return "";
  const digits = (value[0] === '"' ? unquote(value) : value).replace(/[^0-9]/g, "");
  return digits.length > 4 ? digits : "";
}

function digitsOf(bytes) {
  let digits = "";
  for (let i = 0; i < (bytes?.length ?? 0); i++) {
    if (bytes[i] >= 48 && bytes[i] <= 57) digits += bytes[i] - 48;
  }
  return digits;
}

function isElsewhere(record, number) {
  return number !== "" && (digitsOf(record.key) === number || record.headers.some((h) => digitsOf(h.value) === number));
}

// What follows relies on the text being valid JSON.

function unquote(quoted) {
  return quoted.includes("\\") ? JSON.parse(quoted) : quoted.slice(1, -1);
}

function skipSpace(text, at) {
  while (text[at] <= " ") at++;
  return at;
}

function stringEnd(text, at) {
  for (;;) {
    at = text.indexOf('"', at + 1);
    let slashes = 0;
    while (text[at - 1 - slashes] === "\\") slashes++;
    if (slashes % 2 === 0) return at + 1;
  }
}

// Finds the end of a field's value.
function valueEnd(text, at) {
  for (let depth = 0; ; at++) {
    const c = text[at];
    if (depth === 0 && (c === "," || c === "}" || c <= " ")) return at;
    if (c === '"') at = stringEnd(text, at) - 1;
    else if (c === "[" || c === "{") depth++;
    else if (c === "]" || c === "}") depth--;
  }
}
