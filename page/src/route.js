// Turns a trace's steps into a way through one view of the graph.

/** @import { Item, Mention, Route, Step, Trace } from "./types" */
/** @import { Cloud } from "./cloud.js" */
import { bridgesOf, sources, targets } from "./cloud.js";

/**
 * @param {Cloud} cloud
 * @param {Trace} trace
 * @param {string} view
 * @returns {Route}
 */
export function routeOf(cloud, trace, view) {
  const known = (/** @type {Mention[]} */ records) => records.flatMap((it) => cloud.items.get(it.id) ?? []);
  const portOf = (/** @type {Mention[]} */ records) =>
    known(records).flatMap((it) => [it, ...targets(it, "translates")]).find((it) => it.kind === "port");
  const [from, to] = [portOf(trace.from.records), portOf(trace.to.records)];
  // When the reply is lost, the way back is the one to see.
  const isReply = trace.drop?.is_reply ?? false;
  const [steps, first, last] = isReply ? [trace.reply, to, from] : [trace.request, from, to];
  const passed = steps.flatMap((step) => known(step.records).filter((it) => isPassed(step, it)));
  const between = view === "physical" ? across(cloud, steps, first) : passed;
  const hasArrived = trace.delivered || (last !== first && steps.slice(1).some((it) => isAt(it, last)));
  const travelled = distinct([first, ...between, hasArrived ? last : undefined]);
  return { stops: distinct([...travelled, last]), reached: travelled.length - 1, delivered: trace.delivered };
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
