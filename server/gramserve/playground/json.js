// Reads JSON as it was typed, and remembers where each value stands.
//
// JSON.parse would change a schema: it rounds numbers to doubles, and moves keys such as "2" to
// the front, though the order of `properties` is the order of the reply. So here an object is a
// Map, and a number keeps its text.

const DEEPEST = 200; // the server's limit
const SPACE = /[ \t\r\n]*/y;
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const WORD = /true|false|null/y;
const STRING_BODY = /(?:[^"\\\u0000-\u001f]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*/y;

export class Numeral {
  constructor(text) {
    this.text = text;
  }
}

export class BadJson extends Error {
  constructor(message, index) {
    super(`Not valid JSON: ${message}.`);
    this.index = index;
  }
}

/** `spans` maps each JSON Pointer to [start, end] in the text. A member's span has its key. */
export function readJson(text) {
  const spans = new Map();
  const note = (pointer, start, _, end) => spans.set(pointer, [start, end]);
  return { value: read(text, text.startsWith("\ufeff") ? 1 : 0, note), spans };
}

/** The same without the keys, for JSON that starts at `from` and may be cut off. */
export function valueSpans(text, from) {
  const spans = new Map();
  try {
    read(text, from, (pointer, _, start, end) => start < end && spans.set(pointer, [start, end]));
  } catch (error) {
    if (!(error instanceof BadJson)) throw error;
  }
  return spans;
}

/** Calls `note(pointer, start of its key, start, end)` for each value, even one that breaks off. */
function read(text, at, note) {
  function match(pattern) {
    pattern.lastIndex = at;
    const found = pattern.exec(text)?.[0] ?? "";
    at += found.length;
    return found;
  }

  function next() {
    match(SPACE);
    return at;
  }

  function take(character) {
    if (text[next()] !== character) return false;
    at += 1;
    return true;
  }

  function expect(character, what) {
    if (!take(character)) throw new BadJson(`expected ${what}`, at);
  }

  function restOfString() {
    const body = match(STRING_BODY);
    if (text[at] === "\\") throw new BadJson("a backslash in a string is written \\\\", at);
    if (text[at] !== '"') throw new BadJson("expected the string's closing quote", at);
    at += 1;
    return JSON.parse(`"${body}"`);
  }

  function eachUntil(closer, readOne) {
    if (take(closer)) return;
    do readOne(next());
    while (take(","));
    expect(closer, `a comma or ${closer}`);
  }

  function value(pointer, depth) {
    if (depth > DEEPEST) throw new BadJson(`it is nested more than ${DEEPEST} levels deep`, at);
    if (take("{")) {
      const members = new Map();
      eachUntil("}", (start) => {
        expect('"', "a key in double quotes");
        const key = restOfString();
        expect(":", "a colon");
        const step = key.replaceAll("~", "~0").replaceAll("/", "~1");
        members.set(key, located(`${pointer}/${step}`, start, depth + 1));
      });
      return members;
    }
    if (take("[")) {
      const items = [];
      eachUntil("]", (start) =>
        items.push(located(`${pointer}/${items.length}`, start, depth + 1)),
      );
      return items;
    }
    if (take('"')) return restOfString();
    const number = match(NUMBER);
    if (number) return new Numeral(number);
    const word = match(WORD);
    if (word) return JSON.parse(word);
    throw new BadJson("expected a value", at);
  }

  function located(pointer, keyStart, depth) {
    const start = next();
    try {
      return value(pointer, depth);
    } finally {
      note(pointer, keyStart, start, at);
    }
  }

  const whole = located("", next(), 0);
  if (next() < text.length) throw new BadJson("expected nothing after the value", at);
  return whole;
}
