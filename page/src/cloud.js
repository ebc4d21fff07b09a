// The server's graphs, joined into one graph and marked with what is known of their health.

/** @import { Condition, Finding, Item, Graph, Switch } from "./types" */
import { figure } from "./dom.js";

/** @type {Condition[]} */
const WORST_FIRST = ["bad", "warn", "ok", "idle"];

const collator = new Intl.Collator("en", { numeric: true });

/** @type {(a: { label: string }, b: { label: string }) => number} */
export const byLabel = (a, b) => collator.compare(a.label, b.label);

/** @type {(item: Item, ...kinds: string[]) => Item[]} */
export const targets = (item, ...kinds) => item.out.filter((it) => kinds.includes(it.kind)).map((it) => it.item);

/** @type {(item: Item, ...kinds: string[]) => Item[]} */
export const sources = (item, ...kinds) => item.in.filter((it) => kinds.includes(it.kind)).map((it) => it.item);

/** In the logical view, a port that works for a service is drawn as that service. @type {(item: Item) => Item} */
export const standIn = (item) => targets(item, "serves")[0] ?? item;

/** @type {(item: Item) => Item[]} */
export const portsOf = (item) =>
  sources(item, "on", "bound").filter((it) => it.kind === "port" && (item.kind === "bridge" || standIn(it) === it));

/** The record, and all that it is drawn within. @type {(item: Item) => Item[]} */
export const wholesOf = (item) => [item, ...targets(item, "part", "on", "through", "serves").flatMap(wholesOf)];

/** @type {(node: Item) => Item[]} */
export const bridgesOf = (node) => sources(node, "part").flatMap((main) => [main, ...sources(main, "patch")]);

/** @type {(it: { condition: Condition }) => boolean} */
export const isTroubled = (it) => it.condition === "bad" || it.condition === "warn";

/** @type {(finding: Finding) => Condition} */
export const conditionOf = ({ severity, is_deliberate }) => (is_deliberate ? "idle" : severity === "error" ? "bad" : "warn");

/** A summary also has MACs, prefixes and plain words. @type {(item: Item) => string[]} */
export const addressesOf = (item) => item.summary.split(" ").filter((word) => /^[\d.]{7,}$|^[\da-f:]*::[\da-f:.]*$|^([\da-f]+:){7}/.test(word));

export class Cloud {
  /** @type {Map<string, Item>} */
  items = new Map();
  /** The ids of those that own anything. @type {Set<string>} */
  projects = new Set();
  /** @type {Map<string, Item[]>} */
  #kinds = new Map();
  /** @type {Map<string, Item>} */
  #hosts = new Map();

  /** @param {Graph[]} graphs */
  constructor(graphs) {
    for (const vertex of graphs.flatMap((graph) => graph.vertices)) {
      const label = vertex.name || vertex.kind === "network" ? vertex.name : vertex.kind === "port" ? vertex.summary.split(" ")[0] : vertex.summary;
      const rest = { label: label || vertex.id.slice(0, 8), out: [], in: [], note: "" };
      this.items.set(vertex.id, { ...vertex, ...rest, condition: "idle" });
      if (vertex.project_id) this.projects.add(vertex.project_id);
    }
    for (const item of [...this.items.values()].sort(byLabel)) {
      this.#kinds.set(item.kind, this.all(item.kind)).get(item.kind)?.push(item);
      if (item.kind === "node") this.#hosts.set(item.name, item);
    }
    for (const { from, to, kind, label } of graphs.flatMap((graph) => graph.edges)) {
      join(this.items.get(from), kind, this.items.get(to), label);
    }
    // The physical graph comes without ports, so that they are sent only once.
    const mains = new Map(this.all("node").map((node) => [node.name, sources(node, "part")[0]]));
    for (const port of this.all("port")) join(port, "bound", mains.get(port.node ?? ""));
    this.guests = this.all("port").filter((port) => standIn(port) === port);
    // One that no project owns was made to join a VPN to its router.
    this.networks = this.all("network").filter((it) => it.project_id || it.external || portsOf(it).length);
  }

  /**
   * In the order of their labels.
   * @param {string} kind
   */
  all(kind) {
    return this.#kinds.get(kind) ?? [];
  }

  /** @param {string | null | undefined} name */
  host(name) {
    return this.#hosts.get(name ?? "");
  }

  /**
   * @param {Switch[]} switches
   * @param {Finding[]} findings
   */
  assess(switches, findings) {
    for (const item of this.items.values()) [item.condition, item.note] = ownCondition(item);
    for (const { node: host, bridge: name, connected, in_sync, refused, flows } of switches) {
      const node = this.host(host);
      const bridge = node && bridgesOf(node).find((it) => it.name === name);
      if (!bridge) continue;
      bridge.flows = flows;
      if (connected) worsen(node, "ok", "");
      if (!connected) worsen(bridge, "bad", "not connected");
      else if (refused.length) worsen(bridge, "bad", "refuses flows");
      else if (in_sync) worsen(bridge, "ok", "");
      else bridge.note = "catching up";
    }
    for (const finding of findings) {
      const { record, node, check } = finding;
      const item = this.items.get(record ?? "") ?? this.host(node);
      // A pool's trouble is its balancer's too, which a tile or a folded list may be all that is left of.
      const services = item ? wholesOf(item).filter((it) => ["loadbalancer", "vpnservice"].includes(it.kind)) : [];
      for (const it of [item, ...services]) worsen(it, conditionOf(finding), check.replaceAll("-", " "));
    }
  }

  /** A stale page claims nothing. */
  forgetHealth() {
    for (const item of this.items.values()) [item.condition, item.note] = ["idle", ""];
  }
}

/**
 * @param {Item | undefined} from
 * @param {string} kind
 * @param {Item | undefined} to
 */
function join(from, kind, to, label = "") {
  if (!from || !to) return;
  from.out.push({ item: to, kind, label });
  to.in.push({ item: from, kind, label });
}

/**
 * A port may be down by right, so only a finding makes that a trouble.
 * @param {Item} item
 * @returns {[Condition, string]}
 */
function ownCondition({ kind, status }) {
  if (status === "active") return ["ok", "active"];
  if (status === "down" && kind !== "port") return ["warn", "down"];
  return ["idle", status ?? ""];
}

/**
 * @param {Item | undefined} item
 * @param {Condition} condition
 * @param {string} note
 */
function worsen(item, condition, note) {
  if (item && WORST_FIRST.indexOf(condition) < WORST_FIRST.indexOf(item.condition)) {
    item.condition = condition;
    item.note = note || item.note;
  }
}

/** @param {{ condition: Condition }[]} items */
export function tally(items) {
  const counts = { bad: 0, warn: 0, ok: 0, idle: 0 };
  for (const item of items) counts[item.condition] += 1;
  return counts;
}

/**
 * A stopped guest's port is only to be checked, so failures are counted apart from those.
 * @param {{ bad: number, warn: number }} counts
 * @returns {{ condition: Condition, trouble: string }}
 */
export function troubleOf({ bad, warn }) {
  if (bad) return { condition: "bad", trouble: `${figure(bad)} failing` };
  return warn ? { condition: "warn", trouble: `${figure(warn)} to check` } : { condition: "ok", trouble: "" };
}
