// A request as code to run elsewhere. The API key is read from the environment, never copied.

import { Numeral } from "./json.js";
import { quoted, toJson, toPython } from "./literals.js";

const KEY_VARIABLE = "GRAMSERVE_API_KEY";
const SDK_ARGUMENTS = new Set([
  "model",
  "messages",
  "tools",
  "tool_choice",
  "temperature",
  "max_tokens",
]);

/** The shell expands nothing in a quoted here-document, and no line of JSON can read `JSON`. */
export function asCurl(request, baseUrl, needsKey) {
  const url = `${baseUrl}/chat/completions`.replaceAll("'", "%27");
  const parts = [
    `curl -sS '${url}'`,
    "-H 'Content-Type: application/json'",
    ...(needsKey ? [`-H "Authorization: Bearer $${KEY_VARIABLE}"`] : []),
    "--data-binary @- <<'JSON'",
  ];
  return `${parts.join(" \\\n  ")}\n${toJson(request)}\nJSON\n`;
}

export function asPython(request, baseUrl, needsKey) {
  const fields = Object.entries(withExactSchemas(request));
  const named = fields.filter(([name]) => SDK_ARGUMENTS.has(name));
  const extra = fields.filter(([name]) => !SDK_ARGUMENTS.has(name));
  if (extra.length) named.push(["extra_body", new Map(extra)]);
  const key = needsKey ? `os.environ["${KEY_VARIABLE}"]` : '"unused"';
  return [
    ...(needsKey ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${quoted(baseUrl)}, api_key=${key})`,
    "reply = client.chat.completions.create(",
    ...named.map(([name, value]) => `    ${name}=${toPython(value, "    ")},`),
    ")",
    "message = reply.choices[0].message",
    request.tools ? "print(message.tool_calls or message.content)" : "print(message.content)",
    "",
  ].join("\n");
}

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
