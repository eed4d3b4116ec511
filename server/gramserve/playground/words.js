// How tokens, texts and probabilities are put into words.

import { element } from "./dom.js";
import { quoted } from "./literals.js";

export const code = (text) => element("code", "", text);

/** Quoted, so that spaces show; or in hexadecimal, if it holds only part of a character. */
export function spelling({ token, bytes }) {
  if (!token.includes("\ufffd")) return code(quoted(token));
  return code(bytes.map((byte) => `0x${byte.toString(16).padStart(2, "0")}`).join(" "));
}

/** It never rounds to impossible or to certain. */
export function percent(probability, decimals = 1) {
  const [share, least] = [100 * probability, 1 / 10 ** decimals];
  if (share < least) return `<${least}%`;
  return share > 100 - least ? `>${100 - least}%` : `${share.toFixed(decimals)}%`;
}
