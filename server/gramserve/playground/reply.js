// Shows one streamed reply: its text and tool calls, its tokens, and how it ended.

import { byId, element, following, toClipboard } from "./dom.js";
import { quoted } from "./literals.js";
import { showRemark } from "./notes.js";
import { isJson } from "./request.js";
import { TokenView } from "./tokens.js";
import { clearValues, markValues } from "./values.js";

const ENDINGS = { stop: "Finished", tool_calls: "Finished", length: "Cut off at the token limit" };

let plainText = ""; // a text box would turn its carriage returns into line feeds

export function setUpReply() {
  byId("showPlain").addEventListener("change", showChosenView);
  byId("copy").addEventListener("click", copyReply);
}

export function showStatus(text) {
  byId("status").textContent = text;
}

export function clearReply() {
  for (const id of ["thinking", "content", "calls", "status"]) byId(id).replaceChildren();
  clearValues();
  setPlainText("");
  return new TokenView();
}

export class ReplyView {
  #draft;
  #tokens = clearReply();
  #content = "";
  #calls = []; // {name, text, node}
  #begun = false;

  constructor(draft) {
    this.#draft = draft;
    // JSON reads from left to right, whatever its strings hold.
    const direction = isJson(draft.language) && draft.tab !== "triggers" ? "ltr" : "auto";
    for (const id of ["content", "plain", "tokens"]) byId(id).dir = direction;
    showStatus("Running…");
  }

  add({ choices: [choice], timings }) {
    // On a narrow page the reply is below the form. A refusal comes earlier, and stays in view.
    if (!this.#begun) byId("reply").scrollIntoView({ block: "nearest" });
    this.#begun = true;
    this.#tokens.add(choice.trace ?? []);
    following(byId("marked"), () => this.#extend(choice.delta));
    if (choice.finish_reason) this.#finish(choice, timings);
  }

  #extend({ reasoning_content: thinking, content, tool_calls: calls = [] }) {
    if (thinking) byId("thinking").append(thinking);
    if (content) byId("content").append(content);
    this.#content += content ?? "";
    for (const { index, function: part } of calls) {
      const call = (this.#calls[index] ??= newCall(part.name));
      call.text += part.arguments;
      call.node.append(part.arguments);
    }
    const lines = this.#calls.map(
      ({ name, text }) => `{"name": ${quoted(name)}, "arguments": ${text}}`,
    );
    setPlainText([this.#content, ...lines].filter(Boolean).join("\n"));
  }

  #finish({ finish_reason: reason, confidence }, timings) {
    const closed = reason === "length" && this.#draft.onLimit === "close";
    const facts = [
      closed ? "Closed at the token limit" : ENDINGS[reason],
      `${timings.predicted_n} tokens in ${duration(timings.predicted_ms)}`,
      `prompt ${duration(timings.prompt_ms)}`,
      `compile ${duration(timings.compile_ms)}`,
    ];
    showStatus(facts.join(" · "));

    this.#showValues(confidence, this.#draft.tab === "triggers" ? this.#showTrigger() : 0);
    if (this.#draft.tab === "tools" && !this.#calls.length)
      showRemark("No call", "The reply calls no tool, so no schema applied to it.");
  }

  /** Returns the latest place in the content at which the constraint can have started. */
  #showTrigger() {
    const span = triggerSpan(this.#tokens, this.#draft, this.#content);
    if (!span) {
      showRemark("The trigger never fired", "The whole reply is free text, under no constraint.");
      return this.#content.length;
    }
    const exact = this.#draft.triggerKind !== "pattern";
    this.#tokens.markTrigger(span, exact ? "trigger" : "fired here");
    const included = exact && this.#draft.triggerStart === "at";
    return span[included ? 0 : 1] - (this.#tokens.text.length - this.#content.length);
  }

  #showValues(confidence, start) {
    const part = (node, text, call) => {
      const entries = confidence.filter((entry) => entry.call === call);
      return { node, text, entries, isJson: true, start: 0 };
    };
    markValues([
      { ...part(byId("content"), this.#content), isJson: isJson(this.#draft.language), start },
      ...this.#calls.map(({ node, text }, index) => part(node, text, index)),
    ]);
  }
}

function newCall(name) {
  const node = element("span");
  byId("calls").append(element("li", "", element("b", "", name), node));
  return { name, text: "", node };
}

/**
 * Where the trigger stands in the tokens' text: a word's own characters, or else the whole token in
 * which it fired, since only the server can run a pattern. Nothing, if it never fired.
 */
function triggerSpan({ text, fired }, { triggerKind, trigger }, content) {
  if (!fired) return undefined;
  // Free text also ends with the model's thinking, which is before the content.
  if (fired.start < fired.end && fired.end <= text.length - content.length) return undefined;
  const earliest = Math.max(fired.start + 1 - trigger.length, text.length - content.length);
  const start = triggerKind === "word" ? text.indexOf(trigger, earliest) : -1;
  const end = start + trigger.length;
  return start >= 0 && end <= fired.end ? [start, end] : [fired.start, fired.end];
}

function setPlainText(text) {
  plainText = text;
  byId("copy").disabled = !text;
  byId("copy").textContent = "Copy";
  if (byId("showPlain").checked) byId("plain").value = text;
}

function showChosenView() {
  const plain = byId("showPlain").checked;
  byId("plain").value = plainText;
  byId("plain").hidden = !plain;
  byId("marked-view").hidden = plain;
}

async function copyReply() {
  const copied = await toClipboard(plainText);
  byId("copy").textContent = copied ? "Copied" : "Press Ctrl+C";
  if (copied) return;
  byId("showPlain").checked = true;
  showChosenView();
  byId("plain").focus();
  byId("plain").select();
}

function duration(milliseconds) {
  return milliseconds < 1000
    ? `${Math.round(milliseconds)} ms`
    : `${(milliseconds / 1000).toFixed(1)} s`;
}
