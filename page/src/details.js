// One record: its neighbours, its attributes as the API shows them, and its flows.

/** @import { Item, Link } from "./types" */
/** @import { Live } from "./live.js" */
import { json } from "./api.js";
import { byLabel, isTroubled, targets } from "./cloud.js";
import { byId, complaint, figure, fill, h } from "./dom.js";
import { flowsSection } from "./flows.js";
import { apiOf, kindName } from "./kinds.js";
import { badge, hint, row } from "./parts.js";
import { projectName } from "./projects.js";

const MAX_LISTED = 8;
const MAX_UNFOLDED = 500;
const SOONEST_MS = 1000;
/** Attributes that are not put on the screen, though the API may return them. */
const SECRET = /psk|secret|password/;
const SAID_ELSEWHERE = ["name", "tenant_id", "revision_number", "standard_attr_id"];
/** Within a record, as a group's rules are, these would bury the rest. */
const BOOKKEEPING = [...SAID_ELSEWHERE.slice(1), "project_id", "security_group_id", "created_at", "updated_at"];

/** @type {{ id: string, text: string, unfolded: Set<string>, nextLoad: number }} */
let shown = { id: "", text: "", unfolded: new Set(), nextLoad: 0 };

/**
 * Cheap to call again: only what has changed is drawn.
 * @param {Live} live
 * @param {string} id
 * @param {string} kindOutsideGraph
 * @param {boolean} hasChanged
 */
export function drawDetails(live, id, kindOutsideGraph, hasChanged) {
  const item = live.find(id);
  const kind = item?.kind ?? kindOutsideGraph;
  const isNew = shown.id !== id;
  if (isNew) {
    shown = { id, text: "", unfolded: new Set(), nextLoad: 0 };
    fill(byId("attributes"));
    byId("panel").scrollTop = 0;
  }
  if (!kind || !/^[0-9a-f-]{36}$/.test(id)) {
    const words = id ? "This record is gone, or is not yours to see." : "Choose anything on the graph, or press / to search.";
    fill(byId("outline"), h("p.quiet", {}, words));
    ["attributes", "flows"].forEach((part) => fill(byId(part)));
    shown.id = "";
    return;
  }
  if (isNew) fill(byId("flows"), live.session.operator && flowsSection(id, item));
  if (item && (isNew || hasChanged)) drawOutline(item);
  else if (isNew) fill(byId("outline"), heading({ kind }, id.slice(0, 8)));
  if (live.isFresh) return void loadAttributes(live, id, kind);
  shown.text = "";
  fill(byId("attributes"), h("h2", {}, "Attributes"), h("p.quiet", {}, "These are not known until the server answers."));
}

/**
 * @param {{ kind: string, project_id?: string }} item
 * @param {string} label
 */
function heading(item, label) {
  const about = h("span.hint", {}, kindName(item), item.project_id && " of project ", h("bdi", {}, projectName(item.project_id ?? "")));
  return h("div.subject", {}, badge(item), h("div.words", {}, about, h("h3", {}, h("bdi", {}, label))));
}

/** @param {Item} item */
function drawOutline(item) {
  const isEnd = item.kind === "port" || item.kind === "floatingip";
  /** @type {Map<string, Link[]>} */
  const groups = new Map();
  for (const link of [...item.out, ...item.in]) {
    const name = kindName(link.item);
    groups.set(name, groups.get(name) ?? []).get(name)?.push(link);
  }
  fill(
    byId("outline"),
    heading(item, item.label),
    h(
      "div.actions",
      {},
      item.note && h("span.flag", { "data-condition": item.condition }, item.note),
      isEnd && h("button", { "data-end": "from", "data-key": "from" }, "Trace from here"),
      (isEnd || item.kind === "loadbalancer") && h("button", { "data-end": "to", "data-key": "to" }, "Trace to here"),
    ),
    ...[...groups].flatMap(([name, links]) => group(item, name, links)),
  );
}

/**
 * @param {Item} item
 * @param {string} name
 * @param {Link[]} links
 */
function group(item, name, links) {
  links.sort((a, b) => Number(isTroubled(b.item)) - Number(isTroubled(a.item)) || byLabel(a.item, b.item));
  const isUnfolded = shown.unfolded.has(name);
  const listed = links.slice(0, isUnfolded ? MAX_UNFOLDED : MAX_LISTED);
  const unfold = () => {
    shown.unfolded.add(name);
    drawOutline(item);
    /** @type {HTMLElement | null} */ (byId("outline").querySelector(`[data-id="${links[MAX_LISTED]?.item.id}"]`))?.focus();
  };
  const left = figure(links.length - listed.length);
  const rest = isUnfolded ? h("p.quiet", {}, `and ${left} more; search finds them`) : h("button.plain", { onclick: unfold, "data-key": name }, `${left} more`);
  return [
    h("h2", {}, links.length > 1 && !name.endsWith("s") ? `${figure(links.length)} ${name}s` : name),
    ...listed.map((link) => row(link.item, link.label || hint(link.item))),
    links.length > listed.length && rest,
  ];
}

/**
 * @param {Live} live
 * @param {string} id
 * @param {string} kind
 */
async function loadAttributes(live, id, kind) {
  const [api, item, own] = [apiOf(kind), live.find(id), shown];
  const parent = item && targets(item, "part", "refers")[0];
  if (!api || (api.path.includes("*") && !parent) || performance.now() < own.nextLoad) return;
  own.nextLoad = Infinity;
  const answer = await json(`${api.path.replace("*", parent?.id ?? "")}/${id}`).catch((error) => ({ error }));
  own.nextLoad = performance.now() + SOONEST_MS;
  const text = answer.error ? String(answer.error) : JSON.stringify(answer);
  if (shown !== own || shown.text === text || !live.isFresh) return;
  shown.text = text;
  if (answer.error) return fill(byId("attributes"), complaint(answer.error));
  const record = answer[api.singular];
  if (!item && record.name) fill(byId("outline"), heading({ kind, project_id: record.project_id }, record.name));
  const entries = Object.entries(record).filter(([name]) => !SAID_ELSEWHERE.includes(name) && !SECRET.test(name));
  fill(byId("attributes"), h("h2", {}, "Attributes"), table(entries));
}

/**
 * @param {[string, unknown][]} entries
 * @returns {HTMLElement}
 */
function table(entries) {
  const isEmpty = (/** @type {unknown} */ it) => it === null || it === "" || (typeof it === "object" && !Object.keys(it).length);
  const given = entries.filter(([, it]) => !isEmpty(it));
  return h("dl", {}, ...given.map(([name, it]) => h("div", {}, h("dt", {}, name), h("dd", {}, value(name, it)))));
}

/**
 * @param {string} name
 * @param {unknown} it
 * @returns {HTMLElement}
 */
function value(name, it) {
  if (Array.isArray(it)) return h("div.values", {}, ...it.slice(0, MAX_UNFOLDED).map((each) => value(name, each)));
  if (it && typeof it === "object") return table(Object.entries(it).filter(([key]) => !BOOKKEEPING.includes(key)));
  const isGroup = ["security_groups", "security_group_id", "remote_group_id"].includes(name);
  if (isGroup) return h("button.plain", { "data-id": String(it), "data-kind": "security_group", "data-key": String(it) }, String(it));
  return h("bdi", {}, String(it));
}
