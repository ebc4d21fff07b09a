// Health at a glance: the strip of figures, and the panel of what needs attention.

/** @import { Change, Finding, Item } from "./types" */
/** @import { Live } from "./live.js" */
import { isTroubled, tally, troubleOf } from "./cloud.js";
import { byId, clock, complaint, count, figure, fill, h, icon } from "./dom.js";
import { meter, row } from "./parts.js";

const MAX_LISTED = 12;

/** @param {Live} live */
function troubled({ cloud }) {
  const all = ["node", "router", "network", "subnet", "port", "floatingip"].flatMap((kind) => cloud.all(kind)).filter(isTroubled);
  return all.sort((a, b) => Number(b.condition === "bad") - Number(a.condition === "bad"));
}

/**
 * @param {Live} live
 * @returns {[string, string]} a condition, and the same in words
 */
function verdict(live) {
  if (live.error || !live.updated) return ["warn", "Not known"];
  const counts = tally(troubled(live));
  for (const { record, node, severity } of live.doctor.findings) {
    if (!live.cloud.items.has(record ?? "") && !live.cloud.host(node)) counts[severity === "error" ? "bad" : "warn"] += 1;
  }
  const { condition, trouble } = troubleOf(counts);
  return [condition, trouble || "All is well"];
}

/** @param {Live} live */
export function drawStrip(live) {
  const { cloud, session } = live;
  /** @type {(name: string, items: Item[], good?: string) => HTMLElement} */
  const stat = (name, items, good) =>
    h(
      "div.stat",
      { "data-stat": name },
      h("span.label", {}, name),
      h("span.figure", {}, figure(good ? tally(items).ok : items.length), good && h("small", {}, ` of ${figure(items.length)} ${good}`)),
      good && meter(items),
    );
  const [condition, words] = verdict(live);
  fill(
    byId("strip"),
    h("button.verdict", { "data-condition": condition, "data-panel": "health", "data-key": "verdict" }, icon(condition), words),
    stat("Networks", cloud.all("network")),
    stat("Routers", cloud.all("router")),
    stat("Floating IPs", cloud.all("floatingip")),
    stat("Ports", cloud.all("port"), "active"),
    session.operator && stat("Nodes", cloud.all("node"), "well"),
    session.operator && stat("Bridges", cloud.all("bridge"), "in sync"),
  );
  document.title = condition === "ok" ? "Deuteron" : `${words} · Deuteron`;
}

/** @param {Live} live */
export function drawPulse({ error, updated }) {
  const since = updated ? ` This is the cloud as of ${clock(updated)}.` : "";
  byId("pulse").dataset.condition = error ? "bad" : "ok";
  byId("pulse").textContent = error ? "Stale" : "Live";
  byId("stale").hidden = !error;
  byId("stale").textContent = error instanceof Error ? `${error.message}${since} Trying again.` : "";
}

/** @param {Live} live */
export function drawHealth(live) {
  const items = troubled(live);
  fill(
    byId("health"),
    h("h2", {}, "Needs attention"),
    ...items.slice(0, MAX_LISTED).map((item) => row(item, "")),
    items.length > MAX_LISTED && h("p.quiet", {}, `and ${figure(items.length - MAX_LISTED)} more`),
    !items.length && h("p.quiet", {}, `Nothing. No port has failed${live.session.operator ? ", and every node answers" : ""}.`),
    ...(live.session.operator ? doctor(live) : []),
    h("h2", {}, "Recent changes"),
    ...live.changes.recent.map(change),
    !live.changes.recent.length && h("p.quiet", {}, "None since this page was opened."),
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
function doctor(live) {
  const { findings, at, error, isBusy } = live.doctor;
  const again = { "data-key": "examine", "aria-disabled": isBusy && "true", onclick: () => live.examine() };
  return [
    h("h2", {}, "Doctor", h("button.plain", again, isBusy ? "Examining…" : "Examine again")),
    error ? complaint(error) : undefined,
    at && h("p.quiet", {}, `${findings.length ? count(findings.length, "finding") : "Found nothing"} at ${clock(at)}.`),
    ...findings.slice(0, MAX_LISTED).map((it) => finding(live, it)),
    findings.length > MAX_LISTED && h("p.quiet", {}, "Run ", h("code", {}, "deuteron doctor"), " for the rest."),
  ];
}

/**
 * @param {Live} live
 * @param {Finding} finding
 */
function finding({ cloud }, { severity, problem, remedy, record, node }) {
  const item = cloud.items.get(record ?? "") ?? cloud.host(node);
  return h(
    "div.notice",
    { "data-condition": severity === "error" ? "bad" : "warn" },
    h("strong", {}, problem),
    h("p", {}, remedy),
    item && h("button.plain", { "data-id": item.id }, "Show ", h("bdi", {}, item.label)),
  );
}
