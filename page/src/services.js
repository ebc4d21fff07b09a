// Draws what the service plugins add: balancers and trunks on a network, VPNs and forwardings by a router, and
// firewalls at either.

/** @import { Item, Marks } from "./types" */
/** @import { Child } from "./dom.js" */
import { byLabel, isTroubled, sources, targets, wholesOf } from "./cloud.js";
import { figure, h } from "./dom.js";
import { kindName } from "./kinds.js";
import { badge, flag, floating, indicator } from "./parts.js";

/** Of services in one place, and of the parts of one. */
const MAX_SHOWN = 12;

/**
 * @param {Item[]} services
 * @param {Item} place a network or a router
 * @param {Marks} marks
 */
export function drawServices(services, place, { chosen, route }) {
  const wanted = new Set([chosen, ...(route?.stops ?? [])].flatMap((it) => (it ? wholesOf(it) : [])));
  /** @type {Few} */
  const few = (items, draw) => {
    const urgency = (/** @type {Item} */ it) => Number(wanted.has(it)) * 2 + Number(isTroubled(it));
    const kept = [...items].sort((a, b) => urgency(b) - urgency(a) || byLabel(a, b)).slice(0, MAX_SHOWN);
    const left = items.length - kept.length;
    return [...kept.sort(byLabel).flatMap(draw), left > 0 && h("span.hint", {}, `${figure(left)} more; search finds them`)];
  };
  return services.length > 0 && h("div.services", {}, ...few(services, (it) => [service(it, place, few)]));
}

/** @typedef {(items: Item[], draw: (item: Item) => Child[]) => Child[]} Few */

/** @type {Record<string, (item: Item, few: Few, place: Item) => Child[]>} */
const LINES = {
  loadbalancer(balancer, few) {
    const parts = sources(balancer, "part");
    const listeners = parts.filter((it) => it.kind === "listener");
    const idle = parts.filter((it) => it.kind === "pool" && !sources(it, "forwards").length);
    /** @type {(pool: Item) => Child[]} */
    const pool = (it) => [pill(it), arrow(), ...few(sources(it, "part"), (member) => [pill(member, memberName(member))])];
    /** @type {(listener: Item) => Child[]} */
    const listener = (it) => {
      const pools = [...new Set(targets(it, "forwards"))];
      const start = () => pill(it, it.summary || it.label);
      return pools.length ? few(pools, (each) => [line(start(), arrow(), ...pool(each))]) : [line(start())];
    };
    return [...few(listeners, listener), ...few(idle, (it) => [line(...pool(it))])];
  },
  trunk(trunk, few) {
    const vlans = new Map(trunk.in.map((link) => [link.item, link.label]));
    return [line(...few([...vlans.keys()], (port) => [mention(port, `${vlans.get(port)} · ${port.label}`)]))];
  },
  firewall_group(group, few, place) {
    if (place.kind === "router") return [];
    const ports = sources(group, "filtered").filter((port) => targets(port, "on").includes(place));
    return [line(...few(ports, (port) => [mention(port, port.label)]))];
  },
  floatingip: (ip, few) => few(sources(ip, "part"), (it) => [line(pill(it, forwardingName(it)))]),
  vpnservice: (vpn, few) =>
    few(sources(vpn, "part"), (it) => [line(pill(it), h("bdi.hint", {}, it.out.find((link) => link.item === vpn)?.label))]),
};

/**
 * @param {Item} item
 * @param {Item} place
 * @param {Few} few
 */
function service(item, place, few) {
  const words = h("span.words", {}, h("bdi.name", {}, item.label), h("bdi.hint", {}, about(item, place)));
  const key = item.kind === "firewall_group" ? `${item.id} ${place.id}` : item.id;
  const ips = sources(item, "serves").flatMap((port) => sources(port, "translates"));
  const attributes = { "data-id": item.id, "data-key": key, title: `${kindName(item)} ${item.label}` };
  return h(
    "div.service",
    { "data-kind": item.kind, "data-condition": item.condition },
    h("button.box.small", attributes, badge(item), words, ...floating(ips), flag(item)),
    ...(LINES[item.kind]?.(item, few, place) ?? []),
  );
}

/**
 * @param {Item} item
 * @param {Item} place
 */
function about(item, place) {
  if (item.kind === "trunk") return `trunk on ${targets(item, "part")[0]?.label}`;
  if (item.kind === "floatingip") return "port forwardings";
  const interfaces = place.out.filter((link) => link.item === item).map((link) => link.label);
  return [item.kind === "firewall_group" ? "firewall" : kindName(item), item.summary, ...interfaces].filter(Boolean).join(" · ");
}

/** @param {Item} member */
function memberName(member) {
  const [port] = targets(member, "forwards");
  return port && member.summary ? `${port.label}:${member.summary.split(":").at(-1)}` : member.label;
}

/** Its summary reads `TCP 2222 to 10.0.0.5 port 22`. @param {Item} forwarding */
function forwardingName(forwarding) {
  const [port] = targets(forwarding, "forwards");
  return forwarding.summary.replace(/ to (\S+) port /, (_, address) => ` → ${port?.label ?? address}:`) || forwarding.label;
}

const line = (/** @type {Child[]} */ ...parts) => h("div.line", {}, ...parts);
const arrow = () => h("span.hint", { "aria-hidden": "true" }, "→");

/**
 * @param {Item} item
 * @param {string} [text]
 */
function pill(item, text = item.label) {
  const title = [`${kindName(item)} ${item.label}`, item.summary !== item.label && item.summary, item.note].filter(Boolean).join("\n");
  return h("button.pill", { "data-id": item.id, "data-key": item.id, title }, item.note && indicator(item), h("bdi.name", {}, text));
}

/**
 * Stands for a port that is drawn elsewhere.
 * @param {Item} port
 * @param {string} text
 */
function mention(port, text) {
  return h("button.pill.mention", { "data-id": port.id, "data-key": `mention ${port.id}` }, h("bdi.name", {}, text));
}
