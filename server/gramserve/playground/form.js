// The request's form. Each tab starts from its example, and keeps its edits while another shows.

import { byId } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { clearNotes } from "./notes.js";

const TAB_CONTROLS = ["prompt", "source", "triggerKind", "trigger", "triggerStart", "toolChoice"];
const SHARED_CONTROLS = ["temperature", "maxTokens", "onLimit", "key"];
const SOURCE_LABELS = {
  regex: "Regular expression",
  json_schema: "JSON Schema",
  grammar: "GBNF grammar",
  tools: "Tool definitions",
};

const form = byId("request");
const drafts = { ...EXAMPLES };
let tab = form.elements.tab.value;

export function setUpForm() {
  form.addEventListener("change", ({ target }) => {
    if (target.id === "language") labelSource();
    if (target.name !== "tab") return;
    drafts[tab] = readDraft();
    tab = target.value;
    fill(drafts[tab]);
  });
  byId("restore").addEventListener("click", () => fill(EXAMPLES[tab]));
  fill(drafts[tab]);
}

/** Every control's value, by the control's id. `language` names the constraint's request field. */
export function readDraft() {
  const values = [...TAB_CONTROLS, ...SHARED_CONTROLS].map((id) => [id, byId(id).value]);
  return {
    ...Object.fromEntries(values),
    tab,
    language: language(),
    scoreForced: byId("scoreForced").checked,
  };
}

function fill(draft) {
  for (const id of [...TAB_CONTROLS, "language"]) byId(id).value = draft[id] ?? "";
  for (const part of form.querySelectorAll("[data-tab]")) part.hidden = part.dataset.tab !== tab;
  labelSource();
  clearNotes(form);
}

function language() {
  return tab === "triggers" ? byId("language").value : EXAMPLES[tab].language;
}

function labelSource() {
  byId("source").labels[0].textContent = SOURCE_LABELS[language()];
}
