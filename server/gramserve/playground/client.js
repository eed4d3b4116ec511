// Calls the server that sent the page.

import { toJson } from "./literals.js";

export const BASE_URL = new URL("v1", document.baseURI).href;

/** An error from the API, with its `param`, `code` and `location`. */
class Refusal extends Error {
  constructor(error) {
    super(error.message);
    Object.assign(this, error);
  }
}

export async function listModels(key) {
  const response = await call("models", key, {});
  return (await response.json()).data;
}

/** The chunks of a streamed reply. One that breaks off throws, so it never passes for whole. */
export async function* chunksOf(request, key, signal) {
  const response = await call("chat/completions", key, {
    method: "POST",
    body: toJson(request),
    signal,
  });
  for await (const line of linesOf(response)) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const chunk = JSON.parse(line.slice("data: ".length));
    if (chunk.error) throw new Refusal(chunk.error);
    yield chunk;
  }
  throw new Error("The connection closed before the reply ended.");
}

async function call(path, key, options) {
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, and the server compares them with its key in UTF-8.
  if (key)
    headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const response = await fetch(`${BASE_URL}/${path}`, { ...options, headers }).catch((cause) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's error may be anything
  throw new Refusal(body?.error ?? { message: `The server answered ${response.status}.` });
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}
