// The only way in which the page makes elements. A string among the children is always text.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export const byId = (id) => document.getElementById(id);

/** Adds to a box, and keeps its end in view unless the reader has scrolled away from it. */
export function following(box, add) {
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
  add();
  if (atEnd) box.scrollTop = box.scrollHeight;
}

/** Returns whether it could: only HTTPS and localhost pages get the clipboard. */
export async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}
