// The keyboard: single keys for the main moves, and arrows within the board.

import { byId } from "./dom.js";

/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {Record<string, () => void>} shortcuts by the key's name */
export function listen(shortcuts) {
  addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
      if (key === "Escape") target.blur();
      return;
    }
    const [arrow, shortcut] = [ARROWS[key], shortcuts[key]];
    if (arrow && target instanceof HTMLElement && byId("layout").contains(target)) move(target, arrow);
    else if (shortcut) shortcut();
    else return;
    event.preventDefault();
  });
}

export function focusBoard() {
  /** @type {HTMLElement | null} */ (byId("layout").querySelector('[tabindex="0"]'))?.focus();
}

/**
 * Goes to the nearest button that lies wholly in that direction, preferring those in line.
 * @param {HTMLElement} from
 * @param {[number, number]} direction
 */
function move(from, [right, down]) {
  const a = from.getBoundingClientRect();
  let [best, least] = [from, Infinity];
  for (const button of byId("layout").querySelectorAll("button")) {
    const b = button.getBoundingClientRect();
    const ahead = right ? (right > 0 ? b.left - a.right : a.left - b.right) : down > 0 ? b.top - a.bottom : a.top - b.bottom;
    const aside = right ? Math.max(0, b.top - a.bottom, a.top - b.bottom) : Math.max(0, b.left - a.right, a.left - b.right);
    const offset = right ? Math.abs(b.top - a.top) : Math.abs(b.left - a.left);
    const distance = ahead + 10 * aside + offset / 100;
    if (ahead >= -1 && distance < least) [best, least] = [button, distance];
  }
  from.tabIndex = -1;
  best.tabIndex = 0;
  best.focus();
}
