// How a token and its probability are put into words.

import { quoted } from "./literals.js";

/** Quoted, so that spaces show; or in hexadecimal, if it holds only part of a character. */
export function spelling({ token, bytes }) {
  if (!token.includes("\ufffd")) return quoted(token);
  return bytes.map((byte) => `0x${byte.toString(16).padStart(2, "0")}`).join(" ");
}

export function percent({ logprob }) {
  const share = 100 * Math.exp(logprob);
  if (share < 0.1) return "<0.1%";
  return share > 99.9 ? ">99.9%" : `${share.toFixed(1)}%`;
}
