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
  const between = view === "physical" ? across(cloud, steps, first, last) : through(known, steps, first, last);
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

/** @param {(Item | undefined)[]} stops */
function distinct(stops) {
  return stops.filter((it) => it !== undefined).filter((it, index, all) => it !== all[index - 1]);
}

/**
 * The routers that the steps name, with the networks between them.
 * @param {(records: Mention[]) => Item[]} known
 * @param {Step[]} steps
 * @param {Item | undefined} first a port, or nothing for an outside host
 * @param {Item | undefined} last
 */
function through(known, steps, first, last) {
  const named = steps.flatMap((step) => known(step.records));
  const routers = distinct(named.filter((it) => it.kind === "router"));
  const networksOf = (/** @type {Item} */ it) => [...sources(it, "interface"), ...targets(it, "gateway", "on")];
  const outside = (/** @type {Item | undefined} */ router) =>
    (router && targets(router, "gateway")[0]) ?? named.find((it) => it.kind === "network" && it.external);
  const stops = [first ? networksOf(first)[0] : outside(routers[0])];
  routers.forEach((router, index) => {
    const next = routers[index + 1];
    stops.push(router, next && networksOf(router).find((network) => networksOf(next).includes(network)));
  });
  if (!last && steps.at(-1)?.kind !== "drop") stops.push(outside(routers.at(-1)));
  return stops;
}

/**
 * The bridges, tunnels and wires that the steps cross.
 * @param {Cloud} cloud
 * @param {Step[]} steps
 * @param {Item | undefined} first
 * @param {Item | undefined} last
 */
function across(cloud, steps, first, last) {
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
    const fabric = fabrics.find((it) => step?.text.toLowerCase().includes(it.name.toLowerCase())) ?? fabrics[0];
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
  if (!last && steps.at(-1)?.kind !== "drop") stops.push(...exit(node, crossing));
  return stops;
}
