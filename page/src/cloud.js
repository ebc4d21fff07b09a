// The server's graphs, joined into one graph and marked with what is known of their health.

/** @import { Agent, Condition, Finding, Item, Graph, Switch } from "./types" */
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

/** @type {(item: Item) => Item[]} */
export const portsOf = (item) => sources(item, "on", "bound").filter((it) => it.kind === "port");

/** @type {(node: Item) => Item[]} */
export const bridgesOf = (node) => sources(node, "part").flatMap((main) => [main, ...sources(main, "patch")]);

/** @type {(it: { condition: Condition }) => boolean} */
export const isTroubled = (it) => it.condition === "bad" || it.condition === "warn";

/** A port's summary is its addresses, then its MAC. @type {(item: Item) => string} */
export const addressOf = (item) => item.summary.split(" ")[0] ?? "";

export class Cloud {
  /** @type {Map<string, Item>} */
  items = new Map();
  /** @type {Map<string, Item[]>} */
  #kinds = new Map();
  /** @type {Map<string, Item>} */
  #hosts = new Map();

  /** @param {Graph[]} graphs */
  constructor(graphs) {
    for (const vertex of graphs.flatMap((graph) => graph.vertices)) {
      const label = vertex.name || vertex.kind === "network" ? vertex.name : vertex.summary.split(" ")[0];
      const rest = { label: label || vertex.id.slice(0, 8), out: [], in: [], note: "" };
      this.items.set(vertex.id, { ...vertex, ...rest, condition: "idle" });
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
   * @param {Agent[]} agents
   * @param {Switch[]} switches
   * @param {Finding[]} findings
   */
  assess(agents, switches, findings) {
    for (const item of this.items.values()) [item.condition, item.note] = ownCondition(item);
    for (const { host, alive } of agents) {
      worsen(this.host(host), alive ? "ok" : "bad", alive ? "" : "agent is down");
    }
    for (const { node: host, bridge: name, connected, in_sync, refused, flows } of switches) {
      const node = this.host(host);
      const bridge = node && bridgesOf(node).find((it) => it.name === name);
      if (!bridge) continue;
      bridge.flows = flows;
      if (!connected) worsen(bridge, "bad", "not connected");
      else if (refused.length) worsen(bridge, "bad", "refuses flows");
      else worsen(bridge, in_sync ? "ok" : "warn", in_sync ? "" : "catching up");
      if (bridge.condition === "bad") worsen(node, "bad", `${name} ${bridge.note}`);
    }
    for (const { record, node, severity, check } of findings) {
      const item = this.items.get(record ?? "") ?? this.host(node);
      worsen(item, severity === "error" ? "bad" : "warn", check.replaceAll("-", " "));
    }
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
 * A port that is bound nowhere is down by right. One that is bound should be up.
 * @param {Item} item
 * @returns {[Condition, string]}
 */
function ownCondition({ status, node }) {
  if (status === "active") return ["ok", "active"];
  if (status === "error") return ["bad", "in error"];
  if (status === "down" && node) return ["warn", "bound, but down"];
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

/** @param {Item[]} items */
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
