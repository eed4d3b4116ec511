// The model that a request goes to. There is a menu only if the server has more than one.

import { byId } from "./dom.js";

const menu = byId("modelChoice");
let models = [];

/** Before the server has listed its models, any name reaches the first. */
export const chosenModel = () => menu.value || "gramserve";

export function setUpModels() {
  menu.addEventListener("change", describe);
}

/** `listed` is what /v1/models gives. */
export function showModels(listed) {
  const before = models.map(({ id }) => id);
  const generating = listed.filter(({ kind = "text" }) => kind === "text");
  models = generating.length ? generating : listed.slice(0, 1); // which will say why it cannot
  const names = models.map(({ id }) => id);
  // Otherwise the menu is left alone, since it may be open.
  if (names.join("\n") !== before.join("\n")) {
    const chosen = menu.value;
    menu.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
    menu.hidden = names.length < 2;
  }
  describe();
}

/** Moves the choice to a model that takes images, if this one does not and another does. */
export function preferImages() {
  const able = models.findIndex(({ images }) => images);
  if (able < 0 || models[menu.selectedIndex].images) return;
  menu.selectedIndex = able;
  describe();
}

function describe() {
  const { id, max_model_len: context, status = "loaded" } = models[menu.selectedIndex];
  const facts = [
    menu.hidden && id,
    context && `${context} tokens of context`,
    status !== "loaded" && (status === "loading" ? status : "loads on first use"),
  ];
  byId("model").textContent = facts.filter(Boolean).join(" · ");
}
