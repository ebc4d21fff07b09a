// Finds records by name, id, address or project, as the user types.

/** @import { Item } from "./types" */
import { figure, fill, h } from "./dom.js";
import { kindName } from "./kinds.js";
import { badge, hint } from "./parts.js";

const MAX_OFFERED = 10;

/**
 * Every word must occur. Whole names and addresses come first, then their beginnings.
 * @param {Iterable<Item>} items
 * @param {string} query
 */
export function matches(items, query) {
  const wanted = query.trim().toLowerCase();
  const words = wanted.split(/\s+/);
  /** @type {Item[][]} */
  const ranks = [[], [], []];
  for (const item of wanted ? items : []) {
    const text = `${item.label} ${item.summary} ${item.project_id} ${kindName(item)}`.toLowerCase();
    // A short word would occur in some id by chance.
    if (!words.every((word) => text.includes(word) || (word.length > 5 && item.id.startsWith(word)))) continue;
    const names = [item.label.toLowerCase(), ...item.summary.split(" ")];
    ranks[names.includes(wanted) ? 0 : names.some((name) => name.startsWith(wanted)) ? 1 : 2]?.push(item);
  }
  return ranks.flatMap((rank) => rank.sort((a, b) => a.label.length - b.label.length || (a.label < b.label ? -1 : 1)));
}

/**
 * Makes a text field offer records.
 * @param {HTMLInputElement} input
 * @param {() => Iterable<Item>} candidates
 * @param {(item: Item) => void} choose
 * @param {boolean} takesText whether the field is of use with text that matches nothing
 */
export function offer(input, candidates, choose, takesText) {
  const list = h("div.offers", { id: `${input.id}-offers`, role: "listbox", hidden: true });
  /** @type {Item[]} */
  let found = [];
  let active = 0;
  input.after(list);
  input.role = "combobox";
  input.setAttribute("aria-controls", list.id);
  const show = (/** @type {boolean} */ isOpen) => {
    list.hidden = !isOpen;
    input.ariaExpanded = String(isOpen);
    input.setAttribute("aria-activedescendant", isOpen && found[active] ? `${list.id}-${active}` : "");
  };
  const take = (/** @type {Item} */ item) => {
    show(false);
    choose(item);
  };
  const option = (/** @type {Item} */ item, /** @type {number} */ index) =>
    h(
      "div.row",
      { id: `${list.id}-${index}`, role: "option", "aria-selected": String(index === active), onclick: () => take(item) },
      badge(item),
      h("bdi.name", {}, item.label),
      h("bdi.hint", {}, hint(item)),
      h("bdi.tag", {}, item.project_id || kindName(item)),
    );
  const draw = () => {
    const left = found.length - MAX_OFFERED;
    const note = left > 0 ? `and ${figure(left)} more` : !found.length && "Nothing has that name, id or address.";
    fill(list, ...found.slice(0, MAX_OFFERED).map(option), note && h("p.quiet", {}, note));
    show(input.value.trim() !== "" && (found.length > 0 || !takesText));
  };
  show(false);
  list.addEventListener("mousedown", (event) => event.preventDefault());
  input.addEventListener("blur", () => show(false));
  input.addEventListener("input", () => {
    [found, active] = [matches(candidates(), input.value), takesText ? -1 : 0];
    draw();
  });
  input.addEventListener("keydown", (event) => {
    const [item, step] = [found[active], { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (list.hidden) return;
    if (step) {
      active = Math.max(0, Math.min(active + step, found.length - 1, MAX_OFFERED - 1));
      draw();
    } else if (event.key === "Enter" && item) take(item);
    else return void (["Escape", "Enter"].includes(event.key) && show(false));
    event.preventDefault();
  });
}
