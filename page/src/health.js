// Health at a glance: the strip of figures, and the one list of what needs attention.

/** @import { Change, Finding, Item } from "./types" */
/** @import { Live } from "./live.js" */
import { conditionOf, tally, troubleOf } from "./cloud.js";
import { byId, clock, complaint, figure, fill, h, icon } from "./dom.js";
import { keyOf } from "./live.js";
import { command, meter } from "./parts.js";

const A_PAGE = 12;
let listed = A_PAGE;

/**
 * It counts the list's faults and nothing else, so the two cannot disagree.
 * @param {Live} live
 * @returns {[string, string]} a condition, and the same in words
 */
function verdict({ isFresh, findings, session, doctor }) {
  if (!isFresh) return ["idle", "Not known"];
  const { condition, trouble } = troubleOf(tally(findings.map((it) => ({ condition: conditionOf(it) }))));
  if (trouble) return [condition, trouble];
  if (session.operator && (doctor.error || !doctor.at)) return ["idle", doctor.error ? "Not known" : "Examining…"];
  // Some faults show only in probes, which come later and which tenants are not told of.
  return ["ok", "No fault known"];
}

/** @param {Live} live */
export function drawStrip(live) {
  const { cloud, session, isFresh } = live;
  /** @type {(name: string, items: Item[], good?: string) => HTMLElement} */
  const stat = (name, items, good) => {
    const share = good && isFresh && h("small", {}, ` of ${figure(items.length)} ${good}`);
    const number = figure(share ? tally(items).ok : items.length);
    return h("div.stat", { "data-stat": name }, h("span.label", {}, name), h("span.figure", {}, number, share), good && meter(items));
  };
  const [condition, words] = verdict(live);
  fill(
    byId("strip"),
    h("button.verdict", { "data-condition": condition, "data-panel": "health", "data-key": "verdict" }, icon(condition), words),
    stat("Networks", cloud.networks),
    stat("Routers", cloud.all("router")),
    stat("Floating IPs", cloud.all("floatingip")),
    stat("Ports", cloud.guests, "active"),
    session.operator && stat("Nodes", cloud.all("node"), "well"),
    session.operator && stat("Bridges", cloud.all("bridge"), "in sync"),
  );
  document.title = condition === "ok" ? "Deuteron" : `${words} · Deuteron`;
}

/** @param {Live} live */
export function drawPulse({ isFresh, isStarting, error, updated }) {
  const isStale = !isFresh && !isStarting;
  const why = error instanceof Error ? error.message : "The server's answer is late.";
  const since = updated ? ` This is the cloud as of ${clock(updated)}.` : "";
  byId("pulse").dataset.condition = isStale ? "bad" : isFresh ? "ok" : "idle";
  byId("pulse").textContent = isStale ? "Stale" : isFresh ? "Live" : "Loading";
  byId("stale").hidden = !isStale;
  byId("stale").textContent = isStale ? `${why}${since} Trying again.` : "";
}

/** @param {Live} live */
export function drawHealth(live) {
  const { findings, isFresh, session } = live;
  const showMore = () => {
    listed += 4 * A_PAGE;
    drawHealth(live);
  };
  const [condition] = verdict(live);
  const nothing = session.operator ? "Nothing." : "Nothing. No fault is known to affect your records.";
  fill(
    byId("health"),
    h("h2", {}, "Needs attention"),
    ...findings.slice(0, listed).map((it) => finding(live, it)),
    findings.length > listed && h("button.plain.rest", { "data-key": "rest", onclick: showMore }, `${figure(findings.length - listed)} more`),
    !findings.length && h("p.quiet", {}, condition === "ok" ? nothing : isFresh ? "Nothing so far, but the examination is not complete." : "This is not known until the server answers."),
    ...(session.operator && isFresh ? examination(live) : []),
    h("h2", {}, "Recent changes"),
    ...live.changes.recent.map(change),
    !live.changes.recent.length && h("p.quiet", {}, "None seen since this page was opened."),
  );
}

/** @param {Change} change */
function change({ at, id, subject, label, what, condition }) {
  return h(
    id ? "button.row.change" : "div.row.change",
    { "data-id": id, "data-key": `${at.getTime()} ${id}` },
    h("span.indicator", { "data-condition": condition }),
    h("span.name", {}, h("span.hint", {}, subject, " "), h("bdi", {}, label)),
    h("span.hint", {}, what),
    h("time", {}, clock(at)),
  );
}

/** @param {Live} live */
function ageOfProbes({ probedAt }) {
  const seconds = Math.round((Date.now() - probedAt) / 1000);
  return probedAt ? `Paths were probed ${figure(seconds)} s ago. ` : "Paths have not been probed yet. ";
}

/**
 * It changes with every answer, which is no reason to draw the list anew.
 * @param {Live} live
 */
export function drawAgeOfProbes(live) {
  byId("health").querySelector(".probed")?.replaceChildren(ageOfProbes(live));
}

/** @param {Live} live */
function examination(live) {
  const { doctor } = live;
  const { at, error, isBusy } = doctor;
  const again = { "data-key": "examine", "aria-disabled": isBusy && "true", onclick: () => isBusy || doctor.hurry() };
  const when = at ? `Flows were compared at ${clock(at)}. ` : "";
  return [error ? complaint(error) : undefined, h("p.quiet.examined", {}, h("span.probed", {}, ageOfProbes(live)), when, h("button.plain", again, isBusy ? "Examining…" : "Examine again"))];
}

/**
 * @param {Live} live
 * @param {Finding} finding
 */
function finding({ cloud }, finding) {
  const { problem, remedy, record, node, commands = [] } = finding;
  const item = cloud.items.get(record ?? "") ?? cloud.host(node);
  return h(
    "div.notice",
    { "data-condition": conditionOf(finding) },
    h("strong", {}, problem),
    ...remedy.split("\n").map((text) => (commands.some(({ line }) => line === text) ? command(text) : h("p", {}, text))),
    item && h("button.plain", { "data-id": item.id, "data-key": keyOf(finding) }, "Show ", h("bdi", {}, item.label)),
  );
}
