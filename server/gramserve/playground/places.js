// Finds what an error or a warning is about: a control of the form, and a span of its text.

import { BadJson, readJson } from "./json.js";
import { isJson } from "./request.js";

const CONTROLS = {
  messages: "prompt",
  temperature: "temperature",
  max_tokens: "maxTokens",
  tool_choice: "toolChoice",
  triggers: "trigger",
};

/** Gives {id, span}, where `span` is [start, end] or absent; or nothing, if no control is at fault. */
export function placeOf(problem, draft) {
  if (problem instanceof BadJson)
    return { id: "source", span: characterAt(draft.source, problem.index) };
  if (problem.code === "invalid_api_key") return { id: "key" };

  // `param` is a path such as tools[1].function.parameters.
  const [field, ...steps] = problem.param?.match(/[^.[\]]+/g) ?? [];
  const id = field === draft.language ? "source" : CONTROLS[field];
  if (!id) return undefined;
  const { location } = problem;
  if (id === "source" && isJson(field))
    return { id, span: jsonSpan(draft.source, steps, location) };
  if (typeof location !== "number") return { id };
  const text = draft[id];
  const isGrammar = field === "grammar" || field === "lark";
  const skipped = isGrammar && text.startsWith("\ufeff") ? 1 : 0; // as the server does
  return { id, span: characterAt(text, skipped + indexOfByte(text.slice(skipped), location)) };
}

function jsonSpan(text, steps, location) {
  const { value, spans } = readJson(text);
  let pointer = steps.map((step) => `/${step}`).join("");
  if (typeof location === "string") {
    pointer += envelopes(value) + location;
  } else if (!pointer) {
    return undefined;
  }
  // A missing member is reported at the object that lacks it.
  while (!spans.has(pointer)) pointer = pointer.slice(0, pointer.lastIndexOf("/"));
  return spans.get(pointer);
}

/** The pointer to a schema that stands in OpenAI's envelope, or in a whole `response_format`. */
function envelopes(value) {
  const holds = (name) => value instanceof Map && value.get(name) instanceof Map;
  if (holds("json_schema")) return `/json_schema${envelopes(value.get("json_schema"))}`;
  return holds("schema") ? "/schema" : "";
}

/** The API counts bytes of UTF-8, and a string counts units of UTF-16. */
function indexOfByte(text, offset) {
  const before = new TextEncoder().encode(text).subarray(0, offset);
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(before).length;
}

function characterAt(text, index) {
  const [character = ""] = text.slice(index, index + 2);
  return [index, index + character.length];
}
