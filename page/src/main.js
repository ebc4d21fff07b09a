// Joins the parts: whenever the cloud, the place or the trace changes, the page is drawn from them.

/** @import { Item, Place } from "./types" */
import { drawBoard } from "./board.js";
import { standIn, targets } from "./cloud.js";
import { drawDetails } from "./details.js";
import { byId, fill, focusOn, h } from "./dom.js";
import { drawAgeOfProbes, drawHealth, drawPulse, drawStrip } from "./health.js";
import { focusBoard, listen } from "./keys.js";
import { Live } from "./live.js";
import { go, place } from "./place.js";
import { projectName } from "./projects.js";
import { routeOf } from "./route.js";
import { onScreen } from "./screen.js";
import { logicalLayout, physicalLayout } from "./layout.js";
import { offer } from "./search.js";
import { expire, signIn } from "./signin.js";
import { restoreTheme, setUpToolbar, showHelp, switchTheme } from "./toolbar.js";
import { Tracer } from "./trace.js";

const SEARCH_MS = 5000;
const PANELS = ["health", "details", "trace"];
const PHYSICAL_KINDS = ["node", "bridge", "tunnels", "physnet"];

restoreTheme();
const session = await signIn();
const live = new Live(session, onNews);
const tracer = new Tracer(live, () => {
  draw();
  byId("layout").querySelector("[data-traced]")?.scrollIntoView({ block: "nearest" });
});
const search = /** @type {HTMLInputElement} */ (byId("search"));
let pages = 1;

/** @param {boolean} hasChanged */
function onNews(hasChanged) {
  if (live.isSignedOut) return expire();
  if (hasChanged) {
    drawPulse(live);
    drawStrip(live);
  }
  if (!live.updated) return;
  tracer.follow();
  tracer.review();
  if (hasChanged) drawGraph();
  drawPanel(hasChanged);
}

function draw() {
  drawGraph();
  drawPanel(true);
}

/** An operator's link to the physical view leads a tenant to the logical one. @returns {Place} */
function where() {
  const here = place();
  if (here.view === "physical" && !session.operator) return { ...here, view: "logical", scope: "" };
  return { ...here, view: here.view === "physical" ? "physical" : "logical" };
}

/** @param {Place} here */
function layoutAt({ view, scope, id }) {
  const { cloud } = live;
  const [item, route] = [cloud.items.get(id), tracer.trace && routeOf(cloud, tracer.trace, view, tracer.condition)];
  const marks = { chosen: item && view === "logical" ? standIn(item) : item, route };
  return { marks, layout: (view === "physical" ? physicalLayout : logicalLayout)(cloud, { scope, pages, ...marks }) };
}

function drawGraph() {
  const here = where();
  const { layout, marks } = layoutAt(here);
  const all = here.view === "physical" ? "All nodes" : session.operator ? "All projects" : "Your networks";
  const inside = !marks.route && (live.cloud.items.get(here.scope)?.label ?? projectName(here.scope));
  fill(
    byId("crumbs"),
    inside ? h("button.plain", { "data-scope": "", "data-key": "all" }, all) : h("strong", {}, all),
    inside && h("strong.inside", {}, h("bdi", {}, inside)),
    h("span.hint", {}, layout.caption),
  );
  for (const view of ["logical", "physical"]) byId(view).ariaPressed = String(view === here.view);
  drawBoard(layout, marks, () => {
    pages += 1;
    drawGraph();
  });
}

/** @param {boolean} hasChanged */
function drawPanel(hasChanged) {
  const { id, kind, ...here } = where();
  const panel = PANELS.includes(here.panel) ? here.panel : "health";
  const hadFocus = byId("panel").contains(document.activeElement);
  for (const name of PANELS) {
    byId(name).hidden = name !== panel;
    byId(`${name}-tab`).ariaPressed = String(name === panel);
  }
  if (hadFocus && !byId(panel).contains(document.activeElement)) focusOn(byId(panel));
  // Drawing anew would take away text that is being selected.
  if (panel === "health" && hasChanged) drawHealth(live);
  if (panel === "health") drawAgeOfProbes(live);
  if (panel === "details") drawDetails(live, id, kind, hasChanged);
}

/**
 * The view and the group in which a record can be seen.
 * @param {Item} item
 * @param {string} wanted the view, if the record is in both
 */
function whereIs(item, wanted) {
  const here = where();
  const isPlaced = item.kind === "port" && item.node && wanted === "physical";
  const view = PHYSICAL_KINDS.includes(item.kind) || isPlaced ? "physical" : "logical";
  const isGrouped = layoutAt({ ...here, view, scope: "" }).layout.tiles.length > 0;
  const node = item.kind === "node" ? item : live.cloud.host(item.node);
  const owner = item.kind === "subnet" ? targets(item, "part")[0] : item;
  const scope = view === "physical" ? node?.id : !owner?.external && owner?.project_id;
  return { view, scope: (isGrouped && scope) || "" };
}

/**
 * @param {string} id
 * @param {string} kind
 */
function choose(id, kind) {
  const item = live.cloud.items.get(id);
  const drawn = () => byId("layout").querySelector(`[data-id="${CSS.escape(id)}"]:not(.mention)`);
  go({ id, kind: item ? "" : (live.find(id)?.kind ?? kind), panel: "details", ...(item && !drawn() ? whereIs(item, where().view) : {}) });
  drawn()?.scrollIntoView({ block: "nearest" });
}

/** @param {string} view */
function show(view) {
  const chosen = live.cloud.items.get(where().id);
  const there = chosen && whereIs(chosen, view);
  enter({ view, scope: there?.view === view ? there.scope : "" });
}

/** @param {Partial<Place>} change */
function enter(change) {
  const hadFocus = byId("board").contains(document.activeElement);
  pages = 1;
  go(change);
  byId("canvas").scrollTop = 0;
  if (hadFocus) focusBoard();
}

function openTrace() {
  go({ panel: "trace" });
  tracer.focus();
}

function back() {
  const { id, scope } = where();
  if (id) go({ id: "", kind: "", panel: tracer.trace ? "trace" : "health" });
  else if (tracer.trace) tracer.clear();
  else if (scope) enter({ scope: "" });
}

addEventListener("click", ({ target }) => {
  const { id, kind, scope, view, panel, end } = (target instanceof Element && target.closest("button")?.dataset) || {};
  const chosen = live.find(where().id);
  if (id) choose(id, kind ?? "");
  else if (scope !== undefined) enter({ scope });
  else if (view) show(view);
  else if (panel) go({ panel });
  else if (end && chosen) {
    tracer.setEnd(end, chosen);
    openTrace();
  }
});
addEventListener("hashchange", () => {
  tracer.follow();
  draw();
});
const searchAgain = offer(search, {
  candidates: () => [...live.cloud.items.values(), ...[...live.others.items.values()].filter(({ id }) => !live.cloud.items.has(id))],
  gap: () => (live.others.isCurrent ? "" : live.others.error ? "The server does not answer, so some records may be missing." : "Searching…"),
  choose: (item) => {
    search.value = "";
    choose(item.id, "");
    if (live.cloud.items.has(item.id)) focusBoard();
    else focusOn(byId("details"));
  },
});
// Each new search reads the records afresh. Capturing lets this run before the offers are drawn.
let lastSearch = { text: "", at: -Infinity };
search.addEventListener("input", () => {
  const goesOn = lastSearch.text !== "" && search.value.startsWith(lastSearch.text) && performance.now() - lastSearch.at < SEARCH_MS;
  if (!goesOn) live.loadOthers().then(searchAgain);
  lastSearch = { text: search.value, at: goesOn ? lastSearch.at : performance.now() };
}, { capture: true });
listen({
  "/": () => search.focus(),
  1: () => show("logical"),
  2: () => show("physical"),
  g: focusBoard,
  h: () => go({ panel: "health" }),
  t: openTrace,
  d: switchTheme,
  "?": showHelp,
  Escape: back,
});
setUpToolbar(session, () => {
  const here = where();
  const { layout, marks } = layoutAt(here);
  return { view: here.view, graph: onScreen(live, layout, marks.route, tracer.notes) };
});
byId("app").hidden = false;
live.start();
