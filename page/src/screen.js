// What the board shows at this moment, as a graph that the server can write in any format.

/** @import { Graph, Item, Layout, Route, Vertex } from "./types" */
/** @import { Live } from "./live.js" */
import { sources, standIn } from "./cloud.js";
import { byId, clock } from "./dom.js";

/**
 * @param {Live} live
 * @param {Layout} layout
 * @param {Route | undefined} route
 * @param {string[]} notes
 * @returns {Graph}
 */
export function onScreen({ cloud, isFresh, updated }, { tiles }, route, notes) {
  const elements = [...byId("layout").querySelectorAll("[data-id], [data-shows], [data-scope]")];
  const ids = elements.map((it) => it.getAttribute("data-id") ?? it.getAttribute("data-shows") ?? it.getAttribute("data-scope"));
  const drawn = ids.flatMap((id) => cloud.items.get(id ?? "") ?? []);
  // A network's box has its subnets' prefixes.
  const items = new Set(drawn.flatMap((it) => [it, ...(it.kind === "network" ? sources(it, "part") : [])]));
  /** @type {Vertex[]} */
  const vertices = [...items].map(({ id, kind, name, project_id, summary, status, node, external }) => {
    return { id, kind, name, project_id, summary, status: isFresh ? status : undefined, node, external };
  });
  for (const [index, { kind, scope, label, facts }] of tiles.filter((it) => it.kind === "project").entries()) {
    vertices.push({ id: index.toString(16).padStart(32, "0"), kind, name: label, project_id: scope, summary: facts });
  }
  const edges = [...items].flatMap((from) =>
    from.out.flatMap(({ item, kind, label }) => {
      const to = items.has(item) ? item : standIn(item);
      return items.has(to) ? [{ from: from.id, to: to.id, kind, label }] : [];
    }),
  );
  const age = isFresh || !updated ? [] : [`This is the cloud as of ${clock(updated)}.`];
  return { vertices, edges: [...edges, ...(route ? legs(route, items) : [])], notes: [...age, ...notes] };
}

/**
 * @param {Route} route
 * @param {Set<Item>} items
 */
function legs({ stops, reached }, items) {
  const shown = [...stops.entries()].filter(([, stop]) => items.has(stop));
  return shown.slice(1).map(([index, to], leg) => {
    return { from: shown[leg]?.[1].id ?? "", to: to.id, kind: "trace", label: index > reached ? "not reached" : `trace ${leg + 1}` };
  });
}
