// Asks for a token when the server wants one.

/** @import { Session } from "./types" */
import { Refusal, hasToken, json, setToken } from "./api.js";
import { byId, complaint, fill } from "./dom.js";

const RETRY_MS = 3000;

/** @returns {Promise<Session>} */
export async function signIn() {
  for (;;) {
    try {
      const session = await json("deuteron/v1/session");
      byId("gate").hidden = true;
      return session;
    } catch (error) {
      const isRefused = error instanceof Refusal && [401, 403].includes(error.status);
      const isFirstVisit = isRefused && error.status === 401 && !hasToken();
      fill(byId("refusal"), !isFirstVisit && complaint(error));
      byId("gate").hidden = false;
      byId("credentials").hidden = !isRefused;
      if (isRefused) await askForToken();
      else await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** Starting afresh leaves nothing of what the old token could see. */
export function signOut() {
  setToken(null);
  location.reload();
}

async function askForToken() {
  const input = /** @type {HTMLInputElement} */ (byId("token"));
  setToken(null);
  input.focus();
  await new Promise((resolve) => {
    byId("credentials").addEventListener("submit", (event) => resolve(event.preventDefault()), { once: true });
  });
  setToken(input.value.trim());
  input.value = "";
}
