// Turns a trace's steps into a way through one view of the graph.

/** @import { Condition, Item, Mention, Route, Step, Trace } from "./types" */
/** @import { Cloud } from "./cloud.js" */
import { bridgesOf, sources, standIn, targets } from "./cloud.js";

const REDIRECTORS = ["member", "port_forwarding"];

/**
 * @param {Cloud} cloud
 * @param {Trace} trace
 * @param {string} view
 * @param {Condition} condition
 * @returns {Route}
 */
export function routeOf(cloud, trace, view, condition) {
  const known = (/** @type {Mention[]} */ records) => records.flatMap((it) => cloud.items.get(it.id) ?? []);
  const drawn = (/** @type {Item | undefined} */ item) => (item && view === "logical" ? standIn(item) : item);
  const endOf = (/** @type {Item[]} */ items) =>
    drawn(items.flatMap((it) => [it, ...targets(it, "translates")]).find((it) => ["port", "loadbalancer"].includes(it.kind)));
  // A balancer or a forwarding gives the packet another goal than it set out for.
  const redirections = trace.request.flatMap((step) => known(step.records)).filter((it) => REDIRECTORS.includes(it.kind));
  const goal = endOf(redirections.flatMap((it) => targets(it, "forwards")).reverse()) ?? endOf(known(trace.to.records));
  const [from, reached] = [endOf(known(trace.from.records)), known(trace.reached)];
  const arrival = view === "logical" && reached[0] && !targets(reached[0], "translates").length ? drawn(reached[0]) : endOf(reached);
  const to = trace.outcome === "unknown" ? arrival : (arrival ?? goal);
  // When the reply is lost, the way back is the one to see.
  const isReply = trace.drop?.is_reply ?? false;
  const [steps, first, last] = isReply ? [trace.reply, to, from] : [trace.request, from, to];
  const passed = steps.flatMap((step) => known(step.records).filter((it) => isPassed(step, it)));
  const between = view === "physical" ? across(cloud, steps, first) : passed;
  const hasArrived = trace.outcome !== "dropped" || (last !== first && steps.slice(1).some((it) => isAt(it, last)));
  const travelled = distinct([first, ...between, hasArrived ? last : undefined]);
  return { stops: distinct([...travelled, last]), reached: travelled.length - 1, condition };
}

/**
 * Whether a step happens at this port's own door.
 * @param {Step} step
 * @param {Item | undefined} port
 */
function isAt(step, port) {
  return ["security", "deliver", "drop"].includes(step.kind) && step.records.some((it) => it.id === port?.id);
}

/**
 * Other steps name a router or a network that lies behind the packet, or ahead of it.
 * @param {Step} step
 * @param {Item} item
 */
function isPassed(step, { kind }) {
  if (kind === "loadbalancer") return ["balance", "drop"].includes(step.kind);
  if (kind === "vpnservice" || kind === "ipsec_site_connection") return step.kind === "drop";
  if (kind === "port_forwarding") return step.kind === "nat";
  if (kind === "router") return ["resolve", "route"].includes(step.kind);
  return kind === "network" && ["send", "route", "deliver"].includes(step.kind);
}

/** @param {(Item | undefined)[]} stops */
function distinct(stops) {
  return stops.filter((it) => it !== undefined).filter((it, index, all) => it !== all[index - 1]);
}

/**
 * The bridges, tunnels and physical networks that the steps cross.
 * @param {Cloud} cloud
 * @param {Step[]} steps
 * @param {Item | undefined} first a port, or nothing for an outside host
 */
function across(cloud, steps, first) {
  /** @type {(Item | undefined)[]} */
  const stops = [];
  /** @type {Item | undefined} */
  let node = cloud.host(first?.node);
  /** @type {Step | undefined} */
  let crossing;
  /** @type {(node: Item | undefined, step: Step | undefined) => (Item | undefined)[]} */
  const exit = (node, step) => {
    const kind = step?.kind === "tunnel" ? "tunnels" : "physnet";
    const bridges = node ? bridgesOf(node) : [];
    const fabrics = bridges.flatMap((bridge) => sources(bridge, "uplink")).filter((it) => it.kind === kind);
    const fabric = fabrics.find((it) => step?.text.endsWith(` ${it.name}`)) ?? fabrics[0];
    return [bridges[0], bridges.find((bridge) => fabric && sources(bridge, "uplink").includes(fabric)), fabric];
  };
  for (const step of steps) {
    if (step.kind === "tunnel" || step.kind === "wire") crossing = step;
    const here = cloud.host(step.node?.name);
    if (here && here !== node) {
      stops.push(...exit(node, crossing), ...exit(here, crossing).reverse());
      [node, crossing] = [here, undefined];
    }
  }
  if (crossing) stops.push(...exit(node, crossing));
  return stops;
}
