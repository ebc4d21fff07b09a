// The theme, the exports, and who is signed in.

/** @import { Graph, Session } from "./types" */
import { call, hasToken } from "./api.js";
import { byId, complaint, fill, h } from "./dom.js";
import { signOut } from "./signin.js";

const THEME = "deuteron-theme";

export function restoreTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem(THEME) ?? system) === system) localStorage.setItem(THEME, system === "dark" ? "light" : "dark");
  else localStorage.removeItem(THEME);
  restoreTheme();
}

export function showHelp() {
  /** @type {HTMLDialogElement} */ (byId("help")).showModal();
}

/**
 * @param {Session} session
 * @param {() => { view: string, graph: Graph }} shown
 */
export function setUpToolbar({ operator, user_name, project_name, project_id }, shown) {
  byId("physical").hidden = !operator;
  const role = operator ? "operator" : `project ${project_name || project_id}`;
  byId("who").textContent = user_name ? `${user_name} · ${role}` : role;
  byId("leave").hidden = !hasToken();
  byId("leave").addEventListener("click", signOut);
  byId("theme").addEventListener("click", switchTheme);
  byId("keys").addEventListener("click", showHelp);
  setUpMenu((format) => download(format, shown()));
}

/** Only a click, Enter or Space chooses. The arrows move. @param {(format: string) => Promise<void>} save */
function setUpMenu(save) {
  const [opener, menu] = [byId("export"), byId("formats")];
  const items = [...menu.querySelectorAll("button")];
  const show = (/** @type {boolean} */ isOpen) => {
    [menu.hidden, opener.ariaExpanded] = [!isOpen, String(isOpen)];
    fill(byId("unsaved"));
  };
  const close = () => {
    opener.focus();
    show(false);
  };
  const move = (/** @type {number} */ step) => {
    const at = items.findIndex((it) => it === document.activeElement);
    show(true);
    items.at(at < 0 ? Math.min(0, step) : (at + step) % items.length)?.focus();
  };
  opener.addEventListener("click", () => (menu.hidden ? move(1) : close()));
  for (const item of items) {
    item.addEventListener("click", () => save(item.value).then(close, (error) => fill(byId("unsaved"), complaint(error))));
  }
  // Safari gives a clicked button no focus, so the menu would close before the click.
  menu.addEventListener("mousedown", (event) => event.preventDefault());
  byId("exports").addEventListener("focusout", ({ relatedTarget }) => {
    if (!(relatedTarget instanceof Node && byId("exports").contains(relatedTarget))) show(false);
  });
  byId("exports").addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) move(step);
    else if (event.key === "Escape" && !menu.hidden) close();
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
}

/**
 * @param {string} format
 * @param {{ view: string, graph: Graph }} shown
 */
async function download(format, { view, graph }) {
  const href = URL.createObjectURL(await (await call(`deuteron/v1/topology/render?format=${format}`, { body: graph })).blob());
  h("a", { href, download: `${view}.${format === "mermaid" ? "mmd" : format}` }).click();
  URL.revokeObjectURL(href);
}
