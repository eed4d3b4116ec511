// Errors and warnings, each shown under the control that caused it.

import { byId, element } from "./dom.js";
import { markLine, unmarkLines } from "./editor.js";
import { placeOf } from "./places.js";

const CONTEXT = 60; // characters of the line to show on each side of a span, and of the span

export function clearNotes(within = document) {
  for (const note of within.querySelectorAll(".note")) note.remove();
  for (const control of within.querySelectorAll("[aria-invalid]"))
    control.removeAttribute("aria-invalid");
  if (within.contains(byId("editor"))) unmarkLines();
}

/** `draft` is what was sent. The cursor goes to the fault, unless that text has since changed. */
export function showError(error, draft) {
  const place = placeOf(error, draft);
  show("error", "Error", error, place, draft).scrollIntoView({ block: "nearest" });
  const control = place && byId(place.id);
  if (!control || control.value !== draft[place.id]) return;
  control.setAttribute("aria-invalid", "true");
  if (place.span) control.setSelectionRange(...place.span);
  control.focus({ preventScroll: true });
  const inEditor = place.id === "source" && place.span;
  const fault = inEditor ? markLine(linesBefore(control.value, place.span).length) : control;
  fault.scrollIntoView({ block: "nearest" });
}

export function showWarning(warning, draft) {
  show("warning", "Warning", warning, placeOf(warning, draft), draft);
}

/** Something to know about the reply as a whole. */
export function showRemark(title, message) {
  show("warning", title, { message });
}

function show(tone, title, problem, place, draft) {
  const heading = element("b", "", title);
  const note = element("div", `note ${tone}`, heading, element("p", "", problem.message));
  note.setAttribute("role", "alert");
  if (place?.span) {
    const { line, column, excerpt } = excerptOf(draft[place.id], place.span);
    heading.append(` at line ${line}, column ${column}`);
    note.append(excerpt);
  }
  if (place) byId(place.id).closest(".field").append(note);
  else byId("reply").append(note);
  return note;
}

/** The last of them stops where the span starts. */
const linesBefore = (text, [start]) => text.slice(0, start).split("\n");

/** The span's first line, with the span marked. */
function excerptOf(text, [start, end]) {
  const lines = linesBefore(text, [start]);
  const before = [...lines.at(-1)];
  const [rest] = text.slice(start).split("\n", 1);
  const head = (part) => [...part].slice(0, CONTEXT).join("");
  const marked = head(rest.slice(0, end - start));
  const excerpt = element(
    "pre",
    "code",
    before.slice(-CONTEXT).join("").trimStart(),
    element("mark", "", marked),
    head(rest.slice(marked.length)),
  );
  return { line: lines.length, column: before.length + 1, excerpt };
}
