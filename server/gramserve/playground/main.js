// Connects the page's buttons and keys to what they do.

import { BASE_URL, chunksOf, listModels } from "./client.js";
import { byId, toClipboard } from "./dom.js";
import { readDraft, setUpForm } from "./form.js";
import { dataUrlOf, setUpImage } from "./image.js";
import { chosenModel, preferImages, setUpModels, showModels } from "./models.js";
import { clearNotes, showError, showWarning } from "./notes.js";
import { clearReply, ReplyView, setUpReply, showStatus } from "./reply.js";
import { requestOf, traced } from "./request.js";
import { asCurl, asPython } from "./snippets.js";

let needsKey = false;
let running = null; // the AbortController of the reply that is on the page

/** Takes away all that the last request left on the page. */
function discard() {
  running?.abort();
  running = null;
  clearReply();
  clearNotes();
  byId("code-panel").hidden = true;
  byId("stop").disabled = true;
}

async function run() {
  discard();
  const controller = (running = new AbortController());
  const draft = readDraft();
  const view = new ReplyView(draft);
  byId("stop").disabled = false;
  askForModels(); // the key may be new, or the server restarted with other models
  try {
    const imageUrl = draft.image && (await dataUrlOf(draft.image));
    const request = traced(requestOf(draft, chosenModel(), imageUrl), draft);
    for await (const chunk of chunksOf(request, draft.key, controller.signal)) {
      controller.signal.throwIfAborted();
      for (const warning of chunk.warnings ?? []) showWarning(warning, draft);
      view.add(chunk);
    }
  } catch (error) {
    if (running !== controller) return;
    showStatus(controller.signal.aborted ? "Stopped" : "Failed");
    if (!controller.signal.aborted) showError(error, draft);
  }
  if (running !== controller) return;
  if (document.activeElement === byId("stop")) byId("run").focus();
  byId("stop").disabled = true;
  if (!byId("modelChoice").hidden) askForModels(); // this one may have just loaded
}

async function copy(write) {
  if (!byId("request").reportValidity()) return;
  const draft = readDraft();
  const panel = byId("code-panel");
  panel.hidden = true;
  try {
    byId("code").textContent = write(draft, chosenModel(), BASE_URL, needsKey);
  } catch (error) {
    clearNotes();
    showError(error, draft);
    return;
  }
  const copied = await toClipboard(byId("code").textContent);
  panel.hidden = false;
  panel.scrollIntoView({ block: "nearest" });
  byId("copied").textContent = copied ? "Copied" : "Press Ctrl+C to copy";
  if (!copied) getSelection().selectAllChildren(byId("code"));
}

async function askForModels() {
  try {
    showModels(await listModels(byId("key").value));
  } catch (error) {
    const locked = error.code === "invalid_api_key";
    needsKey ||= locked;
    byId("model").textContent = locked ? "This server needs its API key." : error.message;
  }
}

setUpForm(discard);
setUpImage(preferImages);
setUpModels();
setUpReply();
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
byId("stop").addEventListener("click", () => running.abort());
byId("curl").addEventListener("click", () => copy(asCurl));
byId("python").addEventListener("click", () => copy(asPython));
// Not on `change`, which comes as Run is pressed: the button would move before it is released.
byId("key").addEventListener("input", () => clearNotes(byId("key").parentElement));
byId("key").addEventListener("change", askForModels);
document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("request").requestSubmit();
  }
});
askForModels();
