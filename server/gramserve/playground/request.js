// From what the form holds to the body of a chat completion request.

import { readJson } from "./json.js";

export const isJson = (language) => language === "json_schema" || language === "tools";

/** Throws `BadJson` for a schema or tools that do not parse. */
export function requestOf(draft, model, imageUrl) {
  const { language, source, prompt } = draft;
  const parts = [
    { type: "image_url", image_url: { url: imageUrl } },
    { type: "text", text: prompt },
  ];
  const request = {
    model,
    messages: [{ role: "user", content: draft.image ? parts : prompt }],
    // Left out, it is the model's own.
    ...(draft.temperature !== "" && { temperature: Number(draft.temperature) }),
    max_tokens: Number(draft.maxTokens),
    [language]: isJson(language) ? readJson(source).value : source,
  };
  // To the API a null field is an absent one, so the reply would have no constraint.
  request[language] ??= "null";
  if (draft.tab === "triggers") request.triggers = [triggerOf(draft)];
  if (draft.tab === "tools") request.tool_choice = draft.toolChoice;
  if (draft.onLimit === "close") request.on_limit = "close";
  return request;
}

/** What the page adds to a request in order to watch it. */
export function traced(request, draft) {
  return { ...request, stream: true, trace: true, confidence: true, logprobs: draft.scoreForced };
}

function triggerOf({ triggerKind, trigger, triggerStart }) {
  const isId = triggerKind === "token" && /^\s*\d+\s*$/.test(trigger);
  return {
    [triggerKind]: isId ? Number(trigger) : trigger,
    ...(triggerStart === "at" && { include: true }),
  };
}
