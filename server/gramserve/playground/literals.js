// Writes a request's values as JSON or as Python. They may hold what `readJson` returns.

import { Numeral } from "./json.js";

const WIDTH = 68; // of what stays on one line, which leaves room for a key before it
const JSON_STYLE = { indent: "  ", words: {} };
const PYTHON_STYLE = { indent: "    ", words: { true: "True", false: "False", null: "None" } };

// A terminal or an editor would act on these, or reorder the line around them.
const UNSEEN = /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;

/** Code, which is written as it stands. */
export class Verbatim {
  constructor(text) {
    this.text = text;
  }
}

export const toJson = (value) => write(value, JSON_STYLE, "");
export const toPython = (value, margin = "") => write(value, PYTHON_STYLE, margin);

/** A string literal, which reads the same in both languages. */
export function quoted(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(text).replace(UNSEEN, escape);
}

function write(value, style, margin) {
  if (typeof value === "string") return quoted(value);
  if (value instanceof Numeral || value instanceof Verbatim) return value.text;
  if (value === null || typeof value !== "object") return style.words[value] ?? String(value);

  const inner = margin + style.indent;
  if (Array.isArray(value)) {
    const items = value.map((item) => write(item, style, inner));
    return bracketed("[", items, "]", margin, inner);
  }
  const members = value instanceof Map ? [...value] : Object.entries(value);
  const parts = members.map(([key, member]) => `${quoted(key)}: ${write(member, style, inner)}`);
  return bracketed("{", parts, "}", margin, inner);
}

function bracketed(opener, parts, closer, margin, inner) {
  const line = parts.join(", ");
  const fits = !line.includes("\n") && inner.length + line.length < WIDTH;
  if (fits || !line) return opener + line + closer;
  return `${opener}\n${inner}${parts.join(`,\n${inner}`)}\n${margin}${closer}`;
}
