// Draws a reply's trace: its tokens, their counts by kind, and those that the mask refused.

import { byId, element, following } from "./dom.js";
import { Inspector } from "./inspector.js";
import { percent, spelling } from "./words.js";

const inspector = new Inspector("tokens", "inspector");

export class TokenView {
  /** Of all the tokens so far. */
  text = "";
  /** The token in which free text last ended, as {id, start, end} in `text`; null while free. */
  fired = null;

  #drawn = []; // {node, start, end}
  #free = false;
  #counts = { free: 0, sampled: 0, forced: 0, drafted: 0 };
  #refused = 0;
  // A character that spans several tokens is drawn in the last of them.
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  constructor() {
    byId("tokens").replaceChildren();
    byId("refused").replaceChildren();
    byId("refused-table").hidden = true;
    inspector.clear();
    this.#showCounts();
  }

  add(tokens) {
    following(byId("tokens"), () => {
      for (const token of tokens) byId("tokens").append(this.#draw(token));
    });
    this.#showCounts();
  }

  /** Marks a span of `text`, which may begin or end inside a token. */
  markTrigger([from, to], label) {
    const touched = this.#drawn.filter(({ start, end }) =>
      from === to ? start === from && end === to : start < to && from < end,
    );
    for (const { node, start, end } of touched) {
      const [first, last] = [Math.max(from, start), Math.min(to, end)];
      const mark = element("span", "trigger", this.text.slice(first, last));
      if (node === touched[0].node) mark.dataset.label = label;
      node.replaceChildren(this.text.slice(start, first), mark, this.text.slice(last, end));
    }
  }

  #draw(token) {
    // The trace calls a confirmed guess drafted even where no constraint is in force.
    this.#free ||= token.kind === "free" || Boolean(token.trigger);
    const kind = this.#free && token.kind === "drafted" ? "free" : token.kind;
    this.#counts[kind] += 1;

    const text = this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true });
    const start = this.text.length;
    this.text += text;
    const node = element("span", `token ${kind}`, text);
    node.classList.toggle("newline", text.startsWith("\n"));
    if (token.wanted) node.dataset.refused = this.#addRefusal(token);
    this.#drawn.push({ node, start, end: this.text.length });

    if (this.#free)
      this.fired = token.trigger ? { id: token.id, start, end: this.text.length } : null;
    if (token.trigger) this.#free = false;
    return inspector.add(node, () => described(token, kind));
  }

  /** Adds the token's row to the table, and returns its number. */
  #addRefusal(token) {
    const number = String((this.#refused += 1));
    const cells = [token.wanted, token].flatMap((candidate) => [
      element("td", "", spelling(candidate)),
      element("td", "", meter(candidate), chance(candidate)),
    ]);
    const label = element("td", "", element("span", "number", number));
    byId("refused").append(element("tr", "", label, ...cells));
    byId("refused-table").hidden = false;
    return number;
  }

  #showCounts() {
    for (const [kind, count] of Object.entries(this.#counts))
      byId(`${kind}-count`).textContent = count;
  }
}

function described(token, kind) {
  const parts = [spelling(token), ` is token ${token.id}, ${kind}`];
  parts.push(token.logprob === null ? "." : `, at ${chance(token)}.`);
  if (token.wanted)
    parts.push(" The model wanted ", spelling(token.wanted), ` at ${chance(token.wanted)}.`);
  if (token.trigger) parts.push(" Free text ended in it.");
  return parts;
}

const chance = ({ logprob }) => percent(Math.exp(logprob));

function meter({ logprob }) {
  return Object.assign(element("meter"), { value: Math.exp(logprob), ariaHidden: "true" });
}
