// The kinds of record, as the server lists them. A new kind needs no edit in the page.

/** @import { Kind } from "./types" */

/** @type {Map<string, Kind>} */
const KINDS = new Map(Object.entries(await (await fetch("kinds.json")).json()));
KINDS.set("physnet", { display_name: "physical network", api: null });
// The API shows a node as its Open vSwitch agent.
KINDS.set("node", { display_name: "node", api: { path: "v2.0/agents", singular: "agent" } });

/** @param {{ kind: string, external?: boolean }} item */
export function kindName({ kind, external }) {
  return external ? "external network" : (KINDS.get(kind)?.display_name ?? kind);
}

/** Where the API serves records of this kind, if it does. @param {string} kind */
export function apiOf(kind) {
  return KINDS.get(kind)?.api;
}
