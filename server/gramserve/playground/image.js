// The image that goes with the prompt, on every tab. It can be chosen, pasted or dropped.

import { byId } from "./dom.js";
import { clearNotes, showWarning } from "./notes.js";

const PREVIEW_PIXELS = 192; // of height

let file = null;

export const chosenImage = () => file;

/** `onChosen` is called for each new image. */
export function setUpImage(onChosen) {
  const take = (files) => {
    const image = [...files].find(({ type }) => type.startsWith("image/"));
    clearNotes(byId("prompt").parentElement);
    if (!image) return showWarning({ param: "messages", message: "That file is not an image." }, {});
    show(image);
    onChosen();
  };
  byId("addImage").addEventListener("click", () => byId("imageFile").click());
  byId("imageFile").addEventListener("change", ({ target }) => {
    if (target.files.length) take(target.files);
    target.value = ""; // so that the same file can be chosen again
  });
  byId("removeImage").addEventListener("click", () => {
    show(null);
    byId("addImage").focus();
  });
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Spreadsheets and word processors put a picture of the text beside the text.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    take(files);
  });
  for (const kind of ["dragover", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // or the browser would open the file in place of the page
      if (kind === "drop") take(event.dataTransfer.files);
    });
  }
}

export function dataUrlOf(image) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${image.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(image);
  });
}

/** On a canvas, which needs no URL that the page's policy would have to allow. */
async function show(image) {
  file = image;
  const canvas = byId("preview");
  byId("imageName").textContent = image?.name ?? "";
  byId("removeImage").hidden = !image;
  canvas.hidden = true;
  if (!image) return;
  // If the browser cannot decode it, the server will say whether it can.
  const bitmap = await createImageBitmap(image).catch(() => null);
  if (!bitmap || file !== image) return;
  canvas.height = PREVIEW_PIXELS;
  canvas.width = PREVIEW_PIXELS * Math.min(4, bitmap.width / bitmap.height);
  canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  canvas.hidden = false;
}
