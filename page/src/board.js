// Draws a layout as ordinary elements, so that text stays sharp and the keyboard reaches all of it.

/** @import { Band, Card, Item, Layout, Marks, Tile } from "./types" */
import { addressesOf, byLabel, isTroubled, sources, targets } from "./cloud.js";
import { byId, count, figure, fill, h, icon, keyed } from "./dom.js";
import { kindName } from "./kinds.js";
import { badge, flag, floating, hint, indicator, meter } from "./parts.js";
import { drawEdges } from "./edges.js";
import { drawServices } from "./services.js";

/** A card with more ports than this shows them as dots. */
const MAX_CHIPS = 12;
/** The cards share these. */
const MAX_DOTS = 2400;

let redrawEdges = () => {};
new ResizeObserver(() => redrawEdges()).observe(byId("layout"));

// A dot has no room for its name. A pointer that only rests over new dots must not overrule the keyboard.
for (const type of ["focusin", "mousemove"]) {
  byId("board").addEventListener(type, ({ target }) => {
    const dot = [target, document.activeElement].find((it) => it instanceof Element && it.matches(".dot"));
    byId("pointed").textContent = dot instanceof HTMLElement ? dot.title : "";
  });
}

/**
 * @param {Layout} layout
 * @param {Marks} marks
 * @param {() => void} showMore
 */
export function drawBoard(layout, marks, showMore) {
  const root = byId("layout");
  const cards = layout.bands.flatMap((band) => band.cards).length;
  const dots = Math.max(60, Math.min(800, Math.floor(MAX_DOTS / cards)));
  const isEmpty = !layout.bands.length && !layout.tiles.length;
  fill(
    root,
    layout.backbones.length > 0 && h("div.backbones", {}, ...layout.backbones.map(backbone)),
    h(
      "div.bands",
      { "data-has-hubs": layout.bands.some((it) => it.hubs.length) },
      layout.tiles.length > 0 && h("div.tiles", { "data-key": "tiles" }, ...layout.tiles.map(tile)),
      ...layout.bands.map((it) => band(it, marks, dots)),
      layout.more > 0 && h("button.more", { "data-key": "more", onclick: showMore }, `Show more (${figure(layout.more)} left)`),
      isEmpty && h("p.empty", {}, "Nothing here yet. Networks, routers and nodes appear as soon as they exist."),
    ),
  );
  mark(root, marks);
  if (document.activeElement === root) /** @type {HTMLElement | null} */ (root.querySelector('[tabindex="0"]'))?.focus();
  redrawEdges = () => drawEdges(root, layout, marks.route);
  redrawEdges();
}

/**
 * @param {HTMLElement} root
 * @param {Marks} marks
 */
function mark(root, { chosen, route }) {
  const buttons = [...root.querySelectorAll("button")];
  const traced = new Set(route?.stops.map((stop) => stop.id));
  for (const button of buttons) {
    button.tabIndex = -1;
    if (chosen && button.dataset.id === chosen.id) button.setAttribute("aria-current", "true");
    if (!button.matches(".mention") && traced.has(button.dataset.id ?? "")) button.dataset.traced = "true";
  }
  // The board is one stop of the Tab key, and the arrows move within it.
  const entry = buttons.find((it) => it === document.activeElement) ?? keyed(root, chosen?.id ?? "") ?? buttons[0];
  if (entry) entry.tabIndex = 0;
  byId("board").dataset.verdict = route?.condition ?? "";
}

/**
 * @param {string} classes
 * @param {Item} item
 * @param {string} text
 * @param {string} [key]
 */
function box(classes, item, text, key = item.id) {
  const title = `${kindName(item)} ${item.label}`;
  const words = h("span.words", {}, h("bdi.name", {}, item.label), text && h("bdi.hint", {}, text), flag(item));
  return h(`button.box.${classes}`, { "data-id": item.id, "data-key": key, title }, badge(item), words);
}

/** @param {Item} item */
function backbone(item) {
  const text = item.external ? prefixes(item) : `${item.kind === "tunnels" ? "tunnels" : "physical network"} · ${count(item.out.length, "node")}`;
  return box("backbone", item, text);
}

/** @param {Item} network */
function prefixes(network) {
  return sources(network, "part").map((subnet) => subnet.summary).sort().join("  ");
}

/** @param {Item} item */
function describe(item) {
  if (item.kind === "bridge") return item.flows === undefined ? item.summary : count(item.flows, "flow");
  return item.kind === "router" ? item.summary || "no gateway" : prefixes(item) || "no subnet";
}

/**
 * @param {Band} band
 * @param {Marks} marks
 * @param {number} dots
 */
function band({ title, hubs, services, cards }, marks, dots) {
  const routers = title ? sources(title, "scheduled").length : 0;
  const about = title && [addressesOf(title)[0], routers && `gateway of ${count(routers, "router")}`];
  return h(
    title ? "section.band.framed" : "section.band",
    {},
    title && box("heading", title, about?.filter(Boolean).join(" · ") ?? ""),
    h("div.hubs", {}, ...hubs.map((hub) => box("hub", hub, describe(hub))), hubs[0] && drawServices(services, hubs[0], marks)),
    h("div.cards", {}, ...cards.map((it) => card(it, marks, dots))),
  );
}

/**
 * @param {Card} card
 * @param {Marks} marks
 * @param {number} dots
 */
function card({ item, ports, services }, { chosen, route }, dots) {
  const stops = [...new Set(route?.stops)].filter((stop) => ports.includes(stop));
  const rest = ports.filter((port) => !stops.includes(port)).sort(byLabel);
  const isCrowded = ports.length > MAX_CHIPS;
  const urgency = (/** @type {Item} */ port) => Number(port === chosen) * 2 + Number(isTroubled(port));
  const kept = new Set([...rest].sort((a, b) => urgency(b) - urgency(a)).slice(0, dots));
  const shown = rest.filter((port) => kept.has(port));
  const head = box("head", item, describe(item), `card ${item.id}`);
  head.append(
    h("span.side", {}, item.kind === "network" && item.summary && h("span.tag", {}, item.summary), count(ports.length, "port")),
  );
  return h(
    "article.card",
    {},
    head,
    stops.length > 0 && h("div.stops", {}, ...stops.map(chip)),
    shown.length > 0 && h(isCrowded ? "div.dots" : "div.chips", {}, ...shown.map(isCrowded ? dot : chip)),
    rest.length > shown.length &&
      h("div.overflow", {}, meter(ports), `${figure(rest.length - shown.length)} more; search finds them`),
    drawServices(services, item, { chosen, route }),
  );
}

/** @param {Item} port */
function chip(port) {
  const [network] = targets(port, "on");
  return h(
    "button.chip",
    { "data-id": port.id, "data-key": port.id, title: [port.label, hint(port), network?.label, port.node, port.note].filter(Boolean).join("\n") },
    indicator(port),
    h("bdi.name", {}, port.label),
    h("span.hint", {}, hint(port)),
    ...floating(sources(port, "translates")),
  );
}

/** @param {Item} port */
function dot(port) {
  const title = [port.label, hint(port), port.note].filter(Boolean).join(" · ");
  return h("button.dot", { "data-id": port.id, "data-key": port.id, "data-condition": port.condition, title });
}

/** @param {Tile} tile */
function tile({ scope, kind, label, facts, ports, condition, trouble }) {
  return h(
    "button.tile",
    { "data-scope": scope, "data-key": `scope ${scope}`, "data-condition": condition, title: `${kind} ${label}` },
    h("span.title", {}, icon(kind), h("bdi.name", {}, label)),
    h("span.hint", {}, facts),
    meter(ports),
    h("span.foot", {}, count(ports.length, "port"), trouble && h("span.trouble", {}, trouble)),
  );
}
