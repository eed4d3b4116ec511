// Shows one streamed reply: its trace, its tool calls, and how it ended.

import { byId, element } from "./dom.js";
import { TokenView } from "./tokens.js";

const ENDINGS = { stop: "Finished", tool_calls: "Finished", length: "Cut off at the token limit" };

export function showStatus(text) {
  byId("status").textContent = text;
}

export class ReplyView {
  #tokens = new TokenView();
  #calls = [];
  #closes;
  #begun = false;

  constructor(draft) {
    this.#closes = draft.onLimit === "close";
    byId("calls").replaceChildren();
    byId("calls-panel").hidden = true;
    showStatus("Running…");
  }

  add({ choices: [choice], timings }) {
    // On a narrow page the reply is below the form. A refusal comes earlier, and stays in view.
    if (!this.#begun) byId("reply").scrollIntoView({ block: "nearest" });
    this.#begun = true;
    this.#tokens.add(choice.trace ?? []);
    for (const call of choice.delta.tool_calls ?? []) this.#extendCall(call);
    if (choice.finish_reason) this.#finish(choice.finish_reason, timings);
  }

  #extendCall({ index, function: { name, arguments: text } }) {
    this.#calls[index] ??= byId("calls").appendChild(element("li", "", element("b", "", name)));
    this.#calls[index].append(text);
    byId("calls-panel").hidden = false;
  }

  #finish(reason, timings) {
    const closed = reason === "length" && this.#closes;
    const facts = [
      closed ? "Closed at the token limit" : ENDINGS[reason],
      `${timings.predicted_n} tokens in ${duration(timings.predicted_ms)}`,
      `prompt ${duration(timings.prompt_ms)}`,
      `compile ${duration(timings.compile_ms)}`,
    ];
    showStatus(facts.join(" · "));
  }
}

function duration(milliseconds) {
  return milliseconds < 1000
    ? `${Math.round(milliseconds)} ms`
    : `${(milliseconds / 1000).toFixed(1)} s`;
}
