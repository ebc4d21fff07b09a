// Where the user is. It lives in the address, so links and the Back button work.

/** @import { Place, Question } from "./types" */

/** @type {Question} */
export const NO_QUESTION = { from: "", source: "", to: "", protocol: "icmp", port: "" };

/** @type {Place} */
const HOME = { view: "logical", scope: "", panel: "health", id: "", kind: "", ...NO_QUESTION };

/** @returns {Place} */
export function place() {
  return { ...HOME, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

/** @returns {Question} */
export function question() {
  const { from, source, to, protocol, port } = place();
  return { from, source, to, protocol, port };
}

/** Tells the listeners of `hashchange` at once. @param {Partial<Place>} change */
export function go(change) {
  const entries = Object.entries({ ...place(), ...change });
  const unusual = entries.filter(([key, value]) => value !== HOME[/** @type {keyof Place} */ (key)]);
  const hash = `#${new URLSearchParams(unusual)}`;
  if (hash !== (location.hash || "#")) history.pushState(null, "", hash);
  dispatchEvent(new Event("hashchange"));
}
