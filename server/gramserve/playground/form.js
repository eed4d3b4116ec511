// The request's form. Each tab starts from its example, and keeps its edits while another shows.

import { byId } from "./dom.js";
import { openText, retype, setUpEditor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { chosenImage } from "./image.js";

const TAB_TEXTS = ["prompt", "trigger", "source"];
const TAB_MENUS = ["language", "triggerKind", "triggerStart", "toolChoice"];
const SHARED_CONTROLS = ["temperature", "maxTokens", "onLimit", "key"];
const SOURCE_LABELS = {
  regex: "Regular expression",
  json_schema: "JSON Schema",
  grammar: "GBNF grammar",
  lark: "Lark grammar",
  tools: "Tool definitions",
};

const form = byId("request");
const drafts = { ...EXAMPLES };
let tab = form.elements.tab.value;

/** `onReplaced` is called when another request takes the place of the one on show. */
export function setUpForm(onReplaced) {
  setUpEditor();
  form.addEventListener("change", ({ target }) => {
    if (target.id === "language") labelSource();
    if (target.name !== "tab") return;
    drafts[tab] = readDraft();
    tab = target.value;
    fill(drafts[tab], openText);
    onReplaced();
  });
  byId("restore").addEventListener("click", () => {
    fill(EXAMPLES[tab], retype);
    onReplaced();
  });
  fill(drafts[tab], openText);
}

/** Every control's value, by the control's id. `language` names the constraint's request field. */
export function readDraft() {
  const values = [...TAB_TEXTS, ...TAB_MENUS, ...SHARED_CONTROLS].map((id) => [id, byId(id).value]);
  return {
    ...Object.fromEntries(values),
    tab,
    language: language(),
    scoreForced: byId("scoreForced").checked,
    image: chosenImage(),
  };
}

function fill(draft, write) {
  for (const id of TAB_TEXTS) write(id, draft[id] ?? "");
  for (const id of TAB_MENUS) byId(id).value = draft[id] ?? "";
  for (const part of form.querySelectorAll("[data-tab]")) part.hidden = part.dataset.tab !== tab;
  labelSource();
}

function language() {
  return tab === "triggers" ? byId("language").value : EXAMPLES[tab].language;
}

function labelSource() {
  byId("source").labels[0].textContent = SOURCE_LABELS[language()];
}
