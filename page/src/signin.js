// Asks for a password or a token when the server wants one. The password is sent once, and kept nowhere.

/** @import { Session } from "./types" */
import { Refusal, call, hasToken, json, setToken } from "./api.js";
import { byId, complaint, fill, h } from "./dom.js";

const RETRY_MS = 3000;
const SIGN_OUT_MS = 5000;
/** Set while the token is one that this page got for a password, and so nothing else uses. */
const IS_OURS = "deuteron-token-is-ours";
/** What to say after the page has been loaded afresh. */
const PARTING = "deuteron-parting";

const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));
let isLeaving = false;

/** @returns {Promise<Session>} */
export async function signIn() {
  let parting = sessionStorage.getItem(PARTING);
  sessionStorage.removeItem(PARTING);
  byId("clear-text").hidden = isSecureContext;
  for (;;) {
    try {
      const session = await json("deuteron/v1/session");
      byId("gate").hidden = true;
      return session;
    } catch (error) {
      const isRefused = error instanceof Refusal && [401, 403].includes(error.status);
      const isFirstVisit = isRefused && error.status === 401 && !hasToken();
      fill(byId("refusal"), isFirstVisit ? parting && complaint(parting) : complaint(error));
      parting = null;
      byId("gate").hidden = false;
      byId("ways-in").hidden = !isRefused;
      if (isRefused) await askForCredentials();
      else await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** A token that was pasted is left valid, since its owner may use it elsewhere. */
export async function signOut() {
  if (isLeaving) return;
  isLeaving = true;
  const revoking = sessionStorage.getItem(IS_OURS) && call("deuteron/v1/sign-out", { body: {}, patience: SIGN_OUT_MS });
  const failure = "You are signed out here, but Keystone could not be told, so the token stays valid until it expires.";
  const parting = await Promise.resolve(revoking).then(() => "", () => failure);
  history.replaceState(null, "", location.pathname);
  leave(parting);
}

/** The address stays, so that signing in again leads back to the same place. */
export function expire() {
  if (isLeaving) return;
  isLeaving = true;
  leave("Your token has expired or was revoked. Sign in again.");
}

/** Starting afresh leaves nothing of what the old token could see. @param {string} parting */
function leave(parting) {
  forget();
  if (parting) sessionStorage.setItem(PARTING, parting);
  location.reload();
}

function forget() {
  setToken(null);
  sessionStorage.removeItem(IS_OURS);
}

async function askForCredentials() {
  forget();
  field(byId("by-token").hasAttribute("open") ? "token" : "user").focus();
  const done = new AbortController();
  await new Promise((resolve) => {
    /** @type {(id: string, tokenOf: () => Promise<string | undefined>) => void} */
    const accept = (id, tokenOf) => {
      const submit = async (/** @type {Event} */ event) => {
        event.preventDefault();
        const token = await tokenOf();
        if (token) resolve(setToken(token));
      };
      byId(id).addEventListener("submit", submit, { signal: done.signal });
    };
    accept("password-form", exchangePassword);
    accept("token-form", async () => field("token").value.trim());
  });
  done.abort();
  for (const id of ["token", "password"]) field(id).value = "";
}

/** @returns {Promise<string | undefined>} */
async function exchangePassword() {
  const [form, button] = [byId("password-form"), byId("enter")];
  if (form.ariaBusy) return undefined;
  const [user, domain, project] = ["user", "domain", "project"].map((id) => field(id).value.trim() || undefined);
  [form.ariaBusy, button.textContent] = ["true", "Signing in…"];
  fill(byId("refusal"));
  try {
    const { token } = await json("deuteron/v1/sign-in", { body: { user, password: field("password").value, domain, project } });
    sessionStorage.setItem(IS_OURS, "true");
    return token;
  } catch (error) {
    const projects = error instanceof Refusal && error.answer.projects;
    fill(byId("refusal"), ...(projects ? [h("h2", {}, error.message), h("div.actions", {}, ...projects.map(choice))] : [complaint(error)]));
    if (!projects) field("password").value = "";
    (byId("refusal").querySelector("button") ?? field("password")).focus();
    return undefined;
  } finally {
    [form.ariaBusy, button.textContent] = [null, "Sign in"];
  }
}

/** @param {{ id: string, name: string }} project */
function choice({ id, name }) {
  const onclick = () => {
    field("project").value = id;
    /** @type {HTMLFormElement} */ (byId("password-form")).requestSubmit();
  };
  return h("button", { onclick, title: id }, h("bdi", {}, name));
}
