// Draws a reply's trace: its tokens, their counts by kind, and those that the mask overruled.

import { byId, element } from "./dom.js";
import { clearInspector, inspectable } from "./inspector.js";
import { percent, spelling } from "./words.js";

export class TokenView {
  #counts = { free: 0, sampled: 0, forced: 0, drafted: 0 };
  #overruled = 0;
  // A character that spans several tokens is drawn in the last of them.
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  constructor() {
    byId("tokens").replaceChildren();
    byId("overruled").replaceChildren();
    byId("overruled-panel").hidden = true;
    clearInspector();
    this.#showCounts();
  }

  add(tokens) {
    const box = byId("tokens");
    const following = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    for (const token of tokens) {
      if (token.wanted) box.append(this.#overrule(token));
      box.append(this.#draw(token));
      if (token.trigger) box.append(mark("trigger", "trigger ▸"));
      this.#counts[token.kind] += 1;
    }
    this.#showCounts();
    if (following) box.scrollTop = box.scrollHeight;
  }

  #draw(token) {
    const text = this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true });
    const node = element("span", `token ${token.kind}`, text);
    node.classList.toggle("multiline", text.includes("\n"));
    node.classList.toggle("newline", text.startsWith("\n"));
    return inspectable(node, token);
  }

  /** Adds the token's row to the table, and returns the mark that points to it. */
  #overrule(token) {
    const number = String((this.#overruled += 1));
    const cells = [token.wanted, token].flatMap((candidate) => [
      element("td", "", element("code", "", spelling(candidate))),
      element("td", "", meter(candidate), percent(candidate)),
    ]);
    const label = element("td", "", element("span", "number", number));
    byId("overruled").append(element("tr", "", label, ...cells));
    byId("overruled-panel").hidden = false;
    return mark("overruled", number);
  }

  #showCounts() {
    for (const [kind, count] of Object.entries(this.#counts))
      byId(`${kind}-count`).textContent = count;
  }
}

function mark(kind, label) {
  const node = element("span", `mark ${kind}`);
  node.dataset.label = label;
  return node;
}

function meter({ logprob }) {
  return Object.assign(element("meter"), { value: Math.exp(logprob), ariaHidden: "true" });
}
