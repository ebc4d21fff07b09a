// Calls the server that the page came from. A token lives as long as the tab, and goes nowhere else.

const TOKEN = "deuteron-token";
const PATIENCE_MS = 60_000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * @param {string} path below the API's root, which a proxy may have moved
 * @param {{ body?: unknown, tag?: string | null }} [options] with `tag`, the answer may be a 304
 */
export async function call(path, { body, tag } = {}) {
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  const token = sessionStorage.getItem(TOKEN);
  if (token) headers.set("x-auth-token", token);
  if (tag) headers.set("if-none-match", tag);
  const response = await fetch(`../${path}`, {
    method: body ? "POST" : "GET",
    body: body ? JSON.stringify(body) : null,
    headers,
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok || response.status === 304) return response;
  const answer = await response.json().catch(() => ({}));
  const message = (answer.NeutronError ?? answer.error)?.message;
  throw new Refusal(response.status, message ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} path
 * @param {unknown} [body]
 */
export async function json(path, body) {
  return (await call(path, { body })).json();
}
