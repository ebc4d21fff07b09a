// Draws the lines between the board's elements, where the browser has placed them.

/** @import { Item, Route, Layout } from "./types" */
/** @typedef {{ left: number, right: number, y: number, lane: number, isBackbone: boolean }} Anchor */
import { sources, targets } from "./cloud.js";
import { byId, fill, svg } from "./dom.js";

const CORNER = 9;
/** Each backbone has a lane of its own beside the backbones' column, and a colour. */
const LANES = 4;
const LANE_WIDTH = 8;
const QUERY = "M-2.5-2.2a2.5 2.5 0 113.6 2.2Q0 .5 0 1.6M0 4.8v.01";

/**
 * @param {HTMLElement} root
 * @param {Layout} layout
 * @param {Route | undefined} route
 */
export function drawEdges(root, layout, route) {
  const find = anchors(root, layout.backbones);
  /** @type {SVGElement[]} */
  const lines = [];
  /** @type {(a: Anchor | undefined, b: Anchor | undefined, style: string, shape?: typeof elbow) => void} */
  const edge = (a, b, style, shape = elbow) => {
    if (a && b) lines.push(svg("path", { class: `edge ${style}`, d: shape(a, b) }));
  };
  layout.backbones.forEach((backbone, index) => {
    const [from, tiles] = [find(backbone.id), find("tiles")];
    const ends = [...sources(backbone, "gateway"), ...targets(backbone, "uplink")];
    for (const key of [...ends.map((end) => end.id), `card ${backbone.id}`]) edge(from, find(key), `lane${index % LANES}`);
    if (from && tiles && ends.length) edge(from, { ...tiles, y: from.y }, `lane${index % LANES}`);
  });
  for (const { hubs, cards } of layout.bands) {
    for (const hub of hubs) {
      for (const end of [...sources(hub, "interface"), ...targets(hub, "patch")]) {
        const isOwn = cards.some((card) => card.item === end);
        edge(find(hub.id), find(`card ${end.id}`), isOwn ? "" : "far", isOwn ? elbow : curve);
      }
    }
  }
  fill(byId("edges"), ...lines);
  fill(byId("route"), ...(route ? drawRoute(route, find) : []));
}

/**
 * @param {HTMLElement} root
 * @param {Item[]} backbones
 * @returns {(key: string) => Anchor | undefined}
 */
function anchors(root, backbones) {
  const origin = root.getBoundingClientRect();
  const elements = new Map([...root.querySelectorAll(".box, .chip, .pill, .tiles")].map((it) => [it.getAttribute("data-key"), it]));
  const lanes = new Map(backbones.map((backbone, index) => [backbone.id, 12 + (index % LANES) * LANE_WIDTH]));
  return (key) => {
    const element = elements.get(key);
    if (!element) return undefined;
    const { left, right, top, height } = element.getBoundingClientRect();
    const y = Math.round(top + height / 2 - origin.top);
    const lane = Math.round(right - origin.left) + (lanes.get(key) ?? 22);
    return { left: left - origin.left, right: right - origin.left, y, lane, isBackbone: lanes.has(key) };
  };
}

/** @type {(a: Anchor, b: Anchor) => string} */
function elbow(a, b) {
  if (a.right <= b.left) return bend(a.right, a.y, a.lane, b.left, b.y);
  if (b.right <= a.left) return bend(a.left, a.y, b.lane, b.right, b.y);
  return bend(a.left, a.y, Math.max(8, Math.min(a.left, b.left) - 26), b.left, b.y);
}

/**
 * Across to the lane, along it, and across again.
 * @type {(x1: number, y1: number, lane: number, x2: number, y2: number) => string}
 */
function bend(x1, y1, lane, x2, y2) {
  const radius = Math.min(CORNER, Math.abs(y2 - y1) / 2);
  const [into, along, out] = [Math.sign(lane - x1) * radius, Math.sign(y2 - y1) * radius, Math.sign(x2 - lane) * radius];
  return `M${x1} ${y1}H${lane - into}Q${lane} ${y1} ${lane} ${y1 + along}V${y2 - along}Q${lane} ${y2} ${lane + out} ${y2}H${x2}`;
}

/** @type {(a: Anchor, b: Anchor) => string} */
function curve(a, b) {
  return `M${a.right} ${a.y}C${b.left} ${a.y} ${a.right} ${b.y} ${b.left} ${b.y}`;
}

/**
 * The part that the packet did not travel is dotted, and a mark stands where it ended.
 * @param {Route} route
 * @param {(key: string) => Anchor | undefined} find
 */
function drawRoute({ stops, reached, condition }, find) {
  const points = stops.flatMap((stop, index) => {
    const anchor = find(stop.id) ?? find(`card ${stop.id}`);
    // A line to a port already enters that port's card.
    const isEntered = [stops[index - 1], stops[index + 1]].some((it) => it && targets(it, "on").includes(stop) && find(it.id));
    const isImplied = !find(stop.id) && isEntered && index !== reached;
    return anchor && !isImplied ? [{ anchor, index }] : [];
  });
  const legs = points.flatMap(({ anchor, index }, place) => {
    const before = points[place - 1];
    if (!before) return [];
    const d = elbow(before.anchor, anchor);
    return (index > reached ? ["untravelled"] : ["travelled", "pulse"]).map((style) => svg("path", { class: style, d }));
  });
  const [first, last] = [points[0], points.filter((point) => point.index <= reached).at(-1)];
  if (!first || !last) return legs;
  /** @type {(anchor: Anchor) => string} */
  const at = (anchor) => `translate(${anchor.isBackbone ? anchor.right : anchor.left - 4} ${anchor.y})`;
  const sign = { ok: "M-4 0l3 3 5-6", bad: "M-3.5-3.5l7 7m0-7l-7 7", warn: QUERY, idle: QUERY }[condition];
  return [
    ...legs,
    svg("circle", { class: "start", r: 4.5, transform: at(first.anchor) }),
    svg("g", { class: "end", transform: at(last.anchor) }, svg("circle", { r: 9 }), svg("path", { d: sign })),
  ];
}
