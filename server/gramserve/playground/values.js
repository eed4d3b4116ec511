// Marks each value of a reply with the model's confidence in it, and says where it was overruled.

import { element } from "./dom.js";
import { Inspector } from "./inspector.js";
import { valueSpans } from "./json.js";
import { quoted } from "./literals.js";
import { code, percent } from "./words.js";

const DOUBTFUL = 0.5; // below it, the model was likelier to write something else
const WANTED_CHARACTERS = 24; // in a label; the inspector has them all

const inspector = new Inspector("marked", "value-inspector");

export function clearValues() {
  inspector.clear();
}

/**
 * A part of the reply is {node, text, entries, isJson, start}: the element that shows it, its
 * entries of `confidence`, and the latest place in its text at which its constraint can start.
 */
export function markValues(parts) {
  const entries = parts.flatMap(markPart);
  if (!entries.length) return;
  // The value that most needs a look is described without being asked for.
  const trust = entries.map(({ overruled, probability }) => probability - (overruled ? 2 : 0));
  inspector.inspect(trust.indexOf(Math.min(...trust)));
}

/** Returns its entries, in the order of the text. */
function markPart(part) {
  const { node, text, entries } = part;
  const spans = spansOf(part);
  const placed = entries
    .map((entry) => [...(spans.get(entry.path) ?? [text.length, text.length]), entry])
    .sort(([one], [other]) => one - other);
  node.replaceChildren();
  let at = 0;
  for (const [start, end, entry] of placed) {
    node.append(text.slice(at, start), marked(text.slice(start, end), entry));
    at = end;
  }
  node.append(text.slice(at));
  return placed.map(([, , entry]) => entry);
}

function spansOf({ text, entries, isJson, start }) {
  if (!isJson) return new Map([["", [start, text.length]]]);
  // Under a pattern, the JSON may have begun before the trigger fired.
  for (let from = start; from >= 0; from -= 1) {
    const spans = valueSpans(text, from);
    if (entries.every(({ path }) => spans.has(path))) return spans;
  }
  return valueSpans(text, start);
}

function marked(text, entry) {
  const { overruled, probability, wanted } = entry;
  const tone = overruled ? "overruled" : probability < DOUBTFUL ? "doubtful" : "";
  const label = element("span", "label");
  // Between isolates, so that right-to-left text does not reorder the label.
  label.dataset.label = overruled
    ? `wanted \u2068${quoted(shortened(wanted))}\u2069`
    : percent(probability, 0);
  const node = element("span", `value ${tone}`, element("span", "text", text), label);
  return inspector.add(node, () => described(entry));
}

function shortened(text) {
  const characters = [...text];
  const kept = characters.slice(0, WANTED_CHARACTERS).join("");
  return characters.length > WANTED_CHARACTERS ? `${kept}…` : kept;
}

function described({ path, probability, overruled, wanted, options }) {
  const parts = [path ? code(path) : "The answer"];
  parts.push(` has ${percent(probability)} among the values allowed.`);
  if (overruled) parts.push(" It was overruled: the model began ", code(quoted(wanted)), ".");
  if (!options) return parts;
  const rows = Object.entries(options)
    .sort(([, one], [, other]) => other - one)
    .map(([text, share]) => element("span", "option", code(text), ` ${percent(share)}`));
  return [...parts, element("span", "options", ...rows)];
}
