// The form's text boxes: their undo history, and the line numbers of the constraint's.
//
// Setting a box's `value` leaves the browser's history as it was, and Undo then applies old edits
// to the new text. So a box is either replaced or typed into.

import { byId, element } from "./dom.js";

export function setUpEditor() {
  byId("editor").addEventListener("input", numberLines);
}

/** Puts a new box, with no history, in the old one's place. */
export function openText(id, text) {
  byId(id).replaceWith(Object.assign(byId(id).cloneNode(), { value: text }));
  if (id !== "source") return;
  numberLines();
  byId("editor").scrollTop = 0;
}

/** One edit, which Undo takes back. */
export function retype(id, text) {
  const box = byId(id);
  if (box.value === text) return;
  const focused = document.activeElement;
  box.focus({ preventScroll: true });
  box.select();
  document.execCommand("insertText", false, text); // nothing newer joins the history
  focused.focus({ preventScroll: true });
}

/** Marks a line of the constraint, counted from 1, and scrolls its box to it. */
export function markLine(number) {
  const editor = byId("editor");
  const line = byId("lines").children[number - 1];
  line.classList.add("faulty");
  editor.scrollTop = line.offsetTop - editor.clientHeight / 2;
  return line;
}

export function unmarkLines() {
  for (const line of byId("lines").querySelectorAll(".faulty")) line.classList.remove("faulty");
}

/** An unseen copy of the text lies behind the box and wraps as it does. CSS numbers its lines. */
function numberLines() {
  const copy = byId("lines");
  const texts = byId("source").value.split("\n");
  const lines = [...copy.children];
  for (const line of lines.slice(texts.length)) line.remove();
  for (const [index, text] of texts.entries()) {
    const line = lines[index] ?? copy.appendChild(element("div"));
    // As a text node it would be found by Ctrl+F, and Chromium would undo a letter at a time.
    if (line.dataset.text !== text) line.dataset.text = text;
  }
  byId("editor").style.setProperty("--digits", Math.max(2, String(texts.length).length));
  unmarkLines();
}
