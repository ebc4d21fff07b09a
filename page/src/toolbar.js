// The theme, the exports, and who is signed in.

/** @import { Session } from "./types" */
import { call, hasToken } from "./api.js";
import { byId, h } from "./dom.js";
import { place } from "./place.js";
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

/** @param {Session} session */
export function setUpToolbar(session) {
  const format = /** @type {HTMLSelectElement} */ (byId("export"));
  byId("physical").hidden = !session.operator;
  byId("who").textContent = session.operator ? "operator" : `project ${session.project_id}`;
  byId("leave").hidden = !hasToken();
  byId("leave").addEventListener("click", signOut);
  byId("theme").addEventListener("click", switchTheme);
  byId("keys").addEventListener("click", showHelp);
  format.addEventListener("change", () => {
    download(format.value).catch((error) => alert(error.message));
    format.value = "";
  });
}

/** @param {string} format */
async function download(format) {
  const { view, scope } = place();
  const query = new URLSearchParams({ view, format });
  if (scope) query.set(view === "physical" ? "node" : "project", scope);
  const href = URL.createObjectURL(await (await call(`deuteron/v1/topology?${query}`)).blob());
  h("a", { href, download: `${view}.${format === "mermaid" ? "mmd" : format}` }).click();
  URL.revokeObjectURL(href);
}
