// Small pieces that the board and the panels share.

/** @import { Condition, Item } from "./types" */
import { addressesOf, isTroubled, tally } from "./cloud.js";
import { figure, h, icon } from "./dom.js";

const CONDITION_NAMES = { ok: "well", warn: "to check", bad: "failing", idle: "idle" };
const CONDITIONS = /** @type {Condition[]} */ (Object.keys(CONDITION_NAMES));

/** @param {{ kind: string, external?: boolean }} item */
export function badge({ kind, external }) {
  const name = external ? "external" : kind;
  return h("span.badge", { "data-kind": name }, icon(name));
}

/** @param {Item} item */
export function indicator(item) {
  return h("span.indicator", { "data-condition": item.condition, title: item.note || undefined });
}

/** @param {Item} item */
export function flag(item) {
  const isNews = isTroubled(item) || item.status === "disabled";
  return isNews && h("span.flag", { "data-condition": item.condition }, item.note);
}

/** What tells an item from its namesakes. @param {Item} item */
export function hint(item) {
  const text = item.kind === "port" ? addressesOf(item).filter((it) => it !== item.label).join("  ") : item.kind === "bridge" ? item.node : item.summary;
  return text === item.label ? "" : (text ?? "");
}

/** @param {Item[]} ips */
export function floating(ips) {
  return ips.map((ip) => h("span.floating", { "data-shows": ip.id }, icon("floatingip"), ip.summary || ip.label));
}

/** Lines break between words, and not at an option's dashes. @param {string} text */
export function command(text) {
  return h("pre.command", {}, ...text.split(/( )/).map((word) => (word === " " ? word : h("span", {}, word))));
}

/** The share of each condition, as a bar. @param {Item[]} items */
export function meter(items) {
  const counts = tally(items);
  const present = CONDITIONS.filter((condition) => counts[condition]);
  const words = present.map((condition) => `${figure(counts[condition])} ${CONDITION_NAMES[condition]}`).join(", ");
  const shares = present.map((condition) => {
    const share = h("span", { "data-condition": condition });
    share.style.flexGrow = String(counts[condition]);
    return share;
  });
  return h("span.meter", { role: "img", "aria-label": words || "none", title: words }, ...shares);
}

/**
 * A line of a list. A click on anything with `data-id` chooses that record.
 * @param {Item} item
 * @param {string} [text]
 */
export function row(item, text = hint(item)) {
  const attributes = { "data-id": item.id, "data-key": item.id, title: text || undefined };
  return h("button.row", attributes, badge(item), h("bdi.name", {}, item.label), h("bdi.hint", {}, text), flag(item));
}
