// Builds elements. Strings only ever become text nodes or attribute values.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

const ICONS = {
  network: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
  external: "M12 3a9 9 0 100 18 9 9 0 000-18M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
  subnet: "M9 4L7 20M17 4l-2 16M4 9h17M3 15h17",
  router: "M12 3v18M3 12h18M9 6l3-3 3 3M9 18l3 3 3-3M6 9l-3 3 3 3M18 9l3 3-3 3",
  port: "M4 6h16v9h-4v4H8v-4H4zM8 6v4M12 6v4M16 6v4",
  floatingip: "M7 17L17 7M9 7h8v8",
  node: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  bridge: "M4 8h15M16 5l3 3-3 3M20 16H5M8 13l-3 3 3 3",
  tunnels: "M3 20v-8a9 9 0 0118 0v8M8 20v-8a4 4 0 018 0v8M2 20h20",
  physnet: "M9 3v5M15 3v5M6 8h12v4a6 6 0 01-12 0zM12 18v4",
  project: "M3 6h6l2 2h10v11H3z",
  shield: "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6z",
  loadbalancer: "M3 12h6M9 12l6-7h6M9 12h12M9 12l6 7h6",
  listener: "M3 12h12M11 8l4 4-4 4M15 4h5v16h-5",
  pool: "M12 4l9 4-9 4-9-4zM3 12l9 4 9-4M3 16l9 4 9-4",
  member: "M12 8a4 4 0 100 8 4 4 0 000-8",
  trunk: "M12 21V3M12 15L5 9V3M12 15l7-6V3",
  port_forwarding: "M4 18v-4a5 5 0 015-5h11M16 5l4 4-4 4",
  firewall_group: "M3 5h18v14H3zM3 10h18M3 14.5h18M9 5v5M15 10v4.5M9 14.5V19",
  vpnservice: "M5 11h14v10H5zM8 11V7a4 4 0 018 0v4",
  ipsec_site_connection: "M5 11h14v10H5zM8 11V7a4 4 0 018 0v4",
  idle: "M8.5 8.5a3.5 3.5 0 115 3.2c-1 .5-1.5 1.2-1.5 2.8M12 19h.01",
  ok: "M5 12.5l4.5 4.5L19 7.5",
  warn: "M12 4l9 16H3zM12 10v4M12 17h.01",
  bad: "M6 6l12 12M18 6L6 18",
};

/**
 * @param {string} name a kind of record, or a condition
 */
export function icon(name) {
  const d = Object.hasOwn(ICONS, name) ? ICONS[/** @type {keyof ICONS} */ (name)] : ICONS.shield;
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d }));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes `onclick` and the like take a function
 * @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @param {string} selector a tag with classes, such as `div.card.wide`
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  return dress(document.createElement(tag), { class: classes.join(" ") || undefined, ...attributes }, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`index.html has no #${id}`);
  return element;
}

/**
 * Replaces what an element holds. The keyboard's focus returns to the element with the same `data-key`, or
 * else stays in this one.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const hadFocus = element.contains(document.activeElement);
  const key = hadFocus && document.activeElement?.getAttribute("data-key");
  element.replaceChildren();
  dress(element, {}, children);
  if (hadFocus) focusOn((key && keyed(element, key)) || element);
}

/** Any element can take it, without becoming a stop of the Tab key. @param {Element} element */
export function focusOn(element) {
  if (!(element instanceof HTMLElement)) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/**
 * @param {Element} within
 * @param {string} key
 * @returns {HTMLElement | null}
 */
export function keyed(within, key) {
  return within.querySelector(`[data-key="${CSS.escape(key)}"]`);
}

/** @param {number} number */
export function figure(number) {
  return number.toLocaleString("en");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {Date} time */
export function clock(time) {
  return time.toLocaleTimeString("en", { hourCycle: "h23" });
}

/** @param {unknown} error */
export function complaint(error) {
  return h("p.complaint", { role: "alert" }, error instanceof Error ? error.message : String(error));
}
