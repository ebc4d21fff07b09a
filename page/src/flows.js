// A record's flows, or a bridge's. They are read from the switches, so only on request.

/** @import { BridgeFlows, FlowLine, Item } from "./types" */
import { json } from "./api.js";
import { complaint, count, figure, fill, h } from "./dom.js";

const MAX_SHOWN = 300;

/**
 * @param {string} id
 * @param {Item | undefined} item
 */
export function flowsSection(id, item) {
  if (item?.kind === "tunnels" || item?.kind === "physnet") return undefined;
  const list = h("div");
  const button = h("button.plain", { onclick: () => load() }, "Read from the switches");
  const load = async () => {
    button.textContent = "Reading…";
    fill(list, ...(await read(id, item).then(draw, (error) => [complaint(error)])));
    button.textContent = "Read again";
  };
  return h("div", {}, h("h2", {}, "Flows", button), list);
}

/**
 * @param {string} id
 * @param {Item | undefined} item
 * @returns {Promise<BridgeFlows[]>}
 */
async function read(id, item) {
  if (item?.kind !== "bridge") return (await json(`deuteron/v1/flows?record=${id}`)).bridges;
  const [node, bridge] = [item.node ?? "", item.name];
  const { flows } = await json(`deuteron/v1/switches/${encodeURIComponent(node)}/${encodeURIComponent(bridge)}/flows?explain=true`);
  return [{ node, bridge, problem: null, flows }];
}

/** @param {BridgeFlows[]} bridges */
function draw(bridges) {
  if (!bridges.length) return [h("p.quiet", {}, "No switch holds a flow that this record caused.")];
  bridges.sort((a, b) => b.flows.length - a.flows.length);
  return bridges.map(({ node, bridge, problem, flows }, index) => {
    const title = h("summary", {}, h("bdi", {}, `${node} ${bridge}`), h("span.hint", {}, count(flows.length, "flow")));
    const section = h("details.bridge", { open: index === 0 }, title, problem && complaint(problem));
    const rest = flows.length > MAX_SHOWN && `and ${figure(flows.length - MAX_SHOWN)} more; deuteron ofctl shows all`;
    const unfold = () => section.append(...flows.slice(0, MAX_SHOWN).map(line), h("p.quiet", {}, rest));
    section.addEventListener("toggle", unfold, { once: true });
    return section;
  });
}

/** @param {FlowLine} flow */
function line({ text, packets, explanation }) {
  if (!explanation) return h("pre", {}, text);
  const { table, when, then } = explanation;
  const summary = h(
    "summary",
    {},
    h("span.title", {}, h("strong", {}, table), h("span.hint", {}, count(packets, "packet"))),
    h("span.clause", {}, h("em", {}, "when"), h("bdi", {}, when.join(", ") || "any packet")),
    h("span.clause", {}, h("em", {}, "then"), h("bdi", {}, then.join(", ") || "nothing")),
  );
  return h("details.flow", {}, summary, h("pre", {}, text.trim()));
}
