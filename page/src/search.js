// Finds records by name, id, address or project, as the user types.

/** @import { Item } from "./types" */
import { addressesOf } from "./cloud.js";
import { figure, fill, h } from "./dom.js";
import { kindName } from "./kinds.js";
import { badge, hint } from "./parts.js";
import { projectName } from "./projects.js";
import { spellings } from "./spelling.js";

const MAX_OFFERED = 10;

/** @typedef {{ item: Item, address: string | undefined }} Match */

/**
 * Every word must occur, in one of its spellings. Whole names and addresses come first, then their beginnings.
 * @param {Iterable<Item>} items
 * @param {string} query
 * @returns {Match[]} each with the one of its addresses that was meant, unless its name was
 */
function matches(items, query) {
  const wanted = query.trim().toLowerCase();
  const words = wanted.split(/\s+/).map(spellings);
  const [whole, all] = [spellings(wanted), words.flat()];
  /** @type {Match[][]} */
  const ranks = [[], [], [], []];
  for (const item of wanted ? items : []) {
    const label = item.label.toLowerCase();
    const text = `${label} ${item.summary} ${item.project_id} ${projectName(item.project_id)} ${kindName(item)}`.toLowerCase();
    // A short word would occur in some id by chance.
    if (!words.every((forms) => forms.some((it) => text.includes(it) || (it.length > 5 && item.id.startsWith(it))))) continue;
    const [names, addresses] = [[label, ...item.summary.split(" ")], addressesOf(item)];
    const address = addresses.find((it) => all.includes(it)) ?? addresses.find((it) => all.some((form) => /[.:]/.test(form) && it.includes(form)));
    const begins = names.some((name) => whole.some((form) => name.startsWith(form)));
    const rank = whole.some((form) => names.includes(form)) ? 0 : begins ? 1 : label.includes(wanted) ? 2 : 3;
    ranks[rank]?.push({ item, address });
  }
  return ranks.flatMap((rank) => rank.sort(({ item: a }, { item: b }) => a.label.length - b.label.length || (a.label < b.label ? -1 : 1)));
}

/**
 * @typedef {object} Offering
 * @property {() => Iterable<Item>} candidates
 * @property {(item: Item, address: string | undefined) => void} choose
 * @property {boolean} [takesText] whether the field is of use with text that matches nothing
 * @property {() => string} [gap] why some candidates may be missing, if they may
 */

/**
 * Makes a text field offer records.
 * @param {HTMLInputElement} input
 * @param {Offering} offering
 * @returns {() => void} looks again, when there are new candidates
 */
export function offer(input, { candidates, choose, takesText = false, gap = () => "" }) {
  const list = h("div.offers", { id: `${input.id}-offers`, role: "listbox", hidden: true });
  /** @type {Match[]} */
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
  const take = (/** @type {Match} */ { item, address }) => {
    show(false);
    choose(item, address);
  };
  const option = (/** @type {Match} */ { item, address }, /** @type {number} */ index) =>
    h(
      "div.row",
      { id: `${list.id}-${index}`, role: "option", "aria-selected": String(index === active), onclick: () => take({ item, address }) },
      badge(item),
      h("bdi.name", {}, item.label),
      h("bdi.hint", {}, (takesText && address) || hint(item) || kindName(item)),
      h("bdi.tag", {}, projectName(item.project_id) || kindName(item)),
    );
  const draw = () => {
    const left = found.length - MAX_OFFERED;
    const note = left > 0 ? `and ${figure(left)} more` : gap() || (!found.length && "Nothing has that name, id or address.");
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
  return () => {
    if (document.activeElement !== input) return;
    const kept = active > 0 && found[active]?.item.id;
    found = matches(candidates(), input.value);
    active = Math.max(0, found.slice(0, MAX_OFFERED).findIndex(({ item }) => item.id === kept));
    draw();
  };
}
