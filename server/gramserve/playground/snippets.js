// A request as code to run elsewhere, which reads the API key from the environment, and an image
// from its file.

import { Numeral } from "./json.js";
import { quoted, toJson, toPython, Verbatim } from "./literals.js";
import { requestOf } from "./request.js";

const KEY_VARIABLE = "GRAMSERVE_API_KEY";
const SDK_ARGUMENTS = new Set([
  "model",
  "messages",
  "tools",
  "tool_choice",
  "temperature",
  "max_tokens",
]);
const HOLE = "\0"; // JSON text has none of its own

/** The shell expands nothing in a quoted here-document, and no line of JSON can read `JSON`. */
export function asCurl(draft, model, baseUrl, needsKey) {
  const { image } = draft;
  const imageUrl = image && new Verbatim(`${quoted(prefixOf(image)).slice(0, -1)}${HOLE}"`);
  const json = toJson(requestOf(draft, model, imageUrl));
  const url = `${baseUrl}/chat/completions`.replaceAll("'", "%27");
  const curl = [
    `curl -sS '${url}'`,
    "-H 'Content-Type: application/json'",
    ...(needsKey ? [`-H "Authorization: Bearer $${KEY_VARIABLE}"`] : []),
    "--data-binary @-",
  ].join(" \\\n  ");
  if (!image) return `${curl} <<'JSON'\n${json}\nJSON\n`;
  const [before, after] = json.split(HOLE);
  // JSON has no line end in a string, and needs none elsewhere.
  return [
    "{ cat <<'JSON'",
    before,
    "JSON",
    `base64 < '${image.name.replaceAll("'", String.raw`'\''`)}'`,
    "cat <<'JSON'",
    after,
    "JSON",
    String.raw`} | tr -d '\n' | ${curl}`,
    "",
  ].join("\n");
}

export function asPython(draft, model, baseUrl, needsKey) {
  const { image } = draft;
  const imageUrl = image && new Verbatim(`${quoted(prefixOf(image))} + image`);
  const request = requestOf(draft, model, imageUrl);
  const fields = Object.entries(withExactSchemas(request));
  const named = fields.filter(([name]) => SDK_ARGUMENTS.has(name));
  const extra = fields.filter(([name]) => !SDK_ARGUMENTS.has(name));
  if (extra.length) named.push(["extra_body", new Map(extra)]);
  const key = needsKey ? `os.environ["${KEY_VARIABLE}"]` : '"unused"';
  const imports = [
    image && "import base64",
    needsKey && "import os",
    image && "from pathlib import Path",
  ].filter(Boolean);
  return [
    ...(imports.length ? [...imports, ""] : []),
    "from openai import OpenAI",
    "",
    ...(image ? [`image = base64.b64encode(Path(${quoted(image.name)}).read_bytes()).decode()`] : []),
    `client = OpenAI(base_url=${quoted(baseUrl)}, api_key=${key})`,
    "reply = client.chat.completions.create(",
    ...named.map(([name, value]) => `    ${name}=${toPython(value, "    ")},`),
    ")",
    "message = reply.choices[0].message",
    request.tools ? "print(message.tool_calls or message.content)" : "print(message.content)",
    "",
  ].join("\n");
}

const prefixOf = (image) => `data:${image.type};base64,`;

/** A schema whose decimals Python's floats would round goes as JSON text, which the API takes. */
function withExactSchemas(request) {
  const exact = (schema) => (hasLongDecimal(schema) ? toJson(schema) : schema);
  const inTools = (value) => {
    if (Array.isArray(value)) return value.map(inTools);
    if (!(value instanceof Map)) return value;
    return new Map(
      [...value].map(([key, each]) => [key, key === "parameters" ? exact(each) : inTools(each)]),
    );
  };
  const copy = { ...request };
  if (copy.json_schema) copy.json_schema = exact(copy.json_schema);
  if (copy.tools) copy.tools = inTools(copy.tools);
  return copy;
}

function hasLongDecimal(value) {
  if (value instanceof Numeral) {
    // A double keeps any 15 digits, and any exponent of two.
    return /[.e]/i.test(value.text) && (value.text.length > 15 || /e[+-]?\d{3}/i.test(value.text));
  }
  return (value instanceof Map || Array.isArray(value)) && [...value.values()].some(hasLongDecimal);
}
