// A line that describes one part of the reply, picked with the pointer or the arrow keys.

import { byId } from "./dom.js";

export class Inspector {
  #line;
  #entries = []; // {node, describe}, in the reply's order
  #current = -1;

  /** The ids of the box that holds the parts, and of the line. */
  constructor(box, line) {
    this.#line = byId(line);
    byId(box).addEventListener("keydown", (event) => this.#step(event));
  }

  /** `describe` gives the line's children. */
  add(node, describe) {
    const index = this.#entries.push({ node, describe }) - 1;
    node.addEventListener("pointerenter", () => this.inspect(index));
    return node;
  }

  clear() {
    this.#entries = [];
    this.#current = -1;
    this.#line.replaceChildren();
  }

  inspect(index) {
    this.#entries[this.#current]?.node.classList.remove("current");
    this.#current = index;
    const { node, describe } = this.#entries[index];
    node.classList.add("current");
    this.#line.replaceChildren(...describe());
  }

  #step(event) {
    const [current, last] = [this.#current, this.#entries.length - 1];
    const moves = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: last };
    const wanted = moves[event.key];
    if (wanted === undefined || event.altKey || event.metaKey || last < 0) return;
    event.preventDefault();
    this.inspect(Math.max(0, Math.min(wanted, last)));
    this.#entries[this.#current].node.scrollIntoView({ block: "nearest" });
  }
}
