// The line that describes one token, picked with the pointer or the arrow keys.

import { byId, element } from "./dom.js";
import { percent, spelling } from "./words.js";

let entries = []; // {node, token}, in the reply's order
let current = -1;

export function setUpInspector() {
  byId("tokens").addEventListener("keydown", (event) => {
    const last = entries.length - 1;
    const wanted = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: last }[
      event.key
    ];
    if (wanted === undefined || event.altKey || event.metaKey || last < 0) return;
    event.preventDefault();
    inspect(Math.max(0, Math.min(wanted, last)));
    entries[current].node.scrollIntoView({ block: "nearest" });
  });
}

export function inspectable(node, token) {
  const index = entries.push({ node, token }) - 1;
  node.addEventListener("pointerenter", () => inspect(index));
  return node;
}

export function clearInspector() {
  entries = [];
  current = -1;
  byId("inspector").replaceChildren();
}

function inspect(index) {
  entries[current]?.node.classList.remove("current");
  current = index;
  const { node, token } = entries[index];
  node.classList.add("current");

  const code = (candidate) => element("code", "", spelling(candidate));
  const parts = [code(token), ` is token ${token.id}, ${token.kind}`];
  parts.push(token.logprob === null ? " without asking the model." : `, at ${percent(token)}.`);
  if (token.wanted)
    parts.push(" The model wanted ", code(token.wanted), ` at ${percent(token.wanted)}.`);
  if (token.trigger) parts.push(" The trigger fired in it.");
  byId("inspector").replaceChildren(...parts);
}
