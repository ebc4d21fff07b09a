// Decides what the board shows. Grouping keeps that small, however large the cloud is.

/** @import { Band, Card, Item, Route, Layout, Tile } from "./types" */
/** @import { Cloud } from "./cloud.js" */
import { bridgesOf, byLabel, isTroubled, portsOf, sources, tally, targets, troubleOf, wholesOf } from "./cloud.js";
import { count } from "./dom.js";
import { projectName } from "./projects.js";

/** Beyond these, networks are grouped by project, and nodes shrink to tiles. */
const MAX_NETWORKS = 30;
const MAX_NODES = 12;
/** Beyond this many cards, a trace hides those that it does not touch. */
const MAX_BESIDE_A_TRACE = 5;
const CARDS_A_PAGE = 40;
const TILES_A_PAGE = 120;
const NARROWED = "Only what the trace touches. Clear it to see the rest.";

/**
 * @typedef {object} LayoutOptions
 * @property {string} scope
 * @property {number} pages
 * @property {Item | undefined} chosen is shown even if it is not on those pages
 * @property {Route | undefined} route
 */

/**
 * @param {Cloud} cloud
 * @param {LayoutOptions} options
 * @returns {Layout}
 */
export function logicalLayout(cloud, { scope, pages, chosen, route }) {
  const external = cloud.all("network").filter((network) => network.external);
  let cards = cloud.networks.map((item) => cardOf(item, () => true));
  cards = cards.filter((card) => isUsed(card) || !card.item.external);
  let routers = cloud.all("router");
  let caption = "";
  const projects = new Set(cards.map((card) => card.item.project_id));

  if (route && cards.length > MAX_BESIDE_A_TRACE) {
    const touched = new Set(route.stops.flatMap(wholesOf));
    cards = cards.filter((card) => touched.has(card.item));
    routers = routers.filter((router) => touched.has(router));
    caption = NARROWED;
  } else if (scope && !route) {
    const isOwn = (/** @type {Item} */ item) => item.project_id === scope;
    cards = cards.map((card) => (isOwn(card.item) ? card : cardOf(card.item, isOwn)));
    cards = cards.filter((card) => isOwn(card.item) || isUsed(card));
    const used = new Set(cards.flatMap((card) => targets(card.item, "interface")));
    routers = routers.filter((router) => isOwn(router) || used.has(router));
  } else if (cards.length > MAX_NETWORKS && projects.size > 1) {
    return tiled(external, projectTiles(cloud), pages, "project");
  }

  const unplaced = new Map(cards.map((card) => [card.item, card]));
  /** @type {Band[]} */
  const bands = routers.map((router) => {
    const own = sources(router, "interface").sort(byLabel).flatMap((network) => unplaced.get(network) ?? []);
    own.forEach((card) => unplaced.delete(card.item));
    const services = new Set([...targets(router, "filtered"), ...sources(router, "part", "through")]);
    return { hubs: [router], services: [...services], cards: own };
  });
  for (const card of unplaced.values()) bands.push({ hubs: [], services: [], cards: [card] });
  const needed = new Set(chosen && [chosen, ...sources(chosen, "filtered").slice(0, 1)].flatMap(wholesOf));
  return { backbones: external, tiles: [], caption, ...paged(bands, pages, needed) };
}

/**
 * @param {Item} item a network
 * @param {(item: Item) => boolean} isWanted
 * @returns {Card}
 */
function cardOf(item, isWanted) {
  const ports = portsOf(item).filter(isWanted);
  const balancers = sources(item, "on").filter((it) => it.kind === "loadbalancer" && isWanted(it));
  const others = ports.flatMap((port) => [...sources(port, "part"), ...targets(port, "filtered")]);
  return { item, ports, services: [...new Set([...balancers, ...others])] };
}

/** @param {Card} card */
function isUsed({ ports, services }) {
  return ports.length + services.length > 0;
}

/**
 * @param {Cloud} cloud
 * @param {LayoutOptions} options
 * @returns {Layout}
 */
export function physicalLayout(cloud, { scope, pages, route }) {
  const backbones = [...cloud.all("tunnels"), ...cloud.all("physnet")];
  let nodes = cloud.all("node");
  let caption = "";
  if (route && nodes.length > MAX_BESIDE_A_TRACE) {
    nodes = nodes.filter((node) => route.stops.some((stop) => stop.node === node.name));
    caption = NARROWED;
  } else if (scope && !route) {
    nodes = nodes.filter((node) => node.id === scope);
  } else if (nodes.length > MAX_NODES) {
    return tiled(backbones, nodes.map(nodeTile), pages, "node");
  }
  const bands = nodes.map((title) => {
    const [main, ...hubs] = bridgesOf(title);
    return { title, hubs, services: [], cards: main ? [{ item: main, ports: portsOf(main), services: [] }] : [] };
  });
  return { backbones, bands, tiles: [], caption, more: 0 };
}

/**
 * @param {Band[]} all
 * @param {number} pages
 * @param {Set<Item | undefined>} needed
 */
function paged(all, pages, needed) {
  let [room, more] = [pages * CARDS_A_PAGE, 0];
  const bands = all.flatMap((band) => {
    const hasRoom = room > 0;
    const cards = band.cards.filter((card) => room-- > 0 || needed.has(card.item));
    if (!band.cards.length) room -= 1;
    const isShown = hasRoom || cards.length > 0 || band.hubs.some((hub) => needed.has(hub));
    more += band.cards.length - cards.length + (isShown ? 0 : band.hubs.length);
    return isShown ? [{ ...band, cards }] : [];
  });
  return { bands, more };
}

/**
 * @param {Item[]} backbones
 * @param {Tile[]} all
 * @param {number} pages
 * @param {string} noun
 * @returns {Layout}
 */
function tiled(backbones, all, pages, noun) {
  const rank = (/** @type {Tile} */ tile) => 2 * ["warn", "bad"].indexOf(tile.condition) + Number(tile.isOwnTrouble);
  const tiles = all.sort((a, b) => rank(b) - rank(a) || byLabel(a, b)).slice(0, pages * TILES_A_PAGE);
  const caption = `${count(all.length, noun)}, those in trouble first. Open one to look inside.`;
  return { backbones, bands: [], tiles, caption, more: all.length - tiles.length };
}

/** @param {Cloud} cloud */
function projectTiles(cloud) {
  /** @type {Map<string, Item[]>} */
  const projects = new Map();
  const inner = ["network", "router", "loadbalancer", "vpnservice", "floatingip"].flatMap((kind) => cloud.all(kind));
  for (const item of [...inner, ...cloud.guests].filter((it) => it.project_id && !it.external)) {
    projects.set(item.project_id, projects.get(item.project_id) ?? []).get(item.project_id)?.push(item);
  }
  return [...projects].map(([scope, items]) => {
    const of = (/** @type {string} */ kind) => items.filter((item) => item.kind === kind);
    const facts = `${count(of("network").length, "network")} · ${count(of("router").length, "router")}`;
    return { scope, kind: "project", label: projectName(scope), facts, ports: of("port"), isOwnTrouble: false, ...troubleOf(tally(items)) };
  });
}

/**
 * @param {Item} node
 * @returns {Tile}
 */
function nodeTile(node) {
  const ports = bridgesOf(node).flatMap(portsOf);
  const isOwnTrouble = isTroubled(node);
  const own = isOwnTrouble ? { condition: node.condition, trouble: node.note } : troubleOf(tally(ports));
  return { scope: node.id, kind: "node", label: node.label, facts: node.summary, ports, isOwnTrouble, ...own };
}
