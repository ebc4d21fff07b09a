// Calls the server that the page came from. A token lives as long as the tab, and goes nowhere else.

const TOKEN = "deuteron-token";
const PATIENCE_MS = 60_000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {{ projects?: { id: string, name: string }[] }} answer
   */
  constructor(status, message, answer) {
    super(message);
    this.status = status;
    this.answer = answer;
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
 * @typedef {object} Options
 * @property {unknown} [body] makes it a POST
 * @property {string | null} [tag] lets the answer be a 304
 * @property {boolean} [isPoll] it will be asked again, so the server need not wait for its database
 * @property {AbortSignal} [signal]
 * @property {number} [patience] in milliseconds
 */

/**
 * @param {string} path below the API's root, which a proxy may have moved
 * @param {Options} [options]
 */
export async function call(path, { body, tag, isPoll, signal, patience = PATIENCE_MS } = {}) {
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  const token = sessionStorage.getItem(TOKEN);
  if (token) headers.set("x-auth-token", token);
  if (isPoll) headers.set("cache-control", "max-stale");
  if (tag) headers.set("if-none-match", tag);
  const response = await fetch(`../${path}`, {
    method: body ? "POST" : "GET",
    body: body ? JSON.stringify(body) : null,
    headers,
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.any([AbortSignal.timeout(patience), ...(signal ? [signal] : [])]),
  }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok || response.status === 304) return response;
  const answer = await response.json().catch(() => ({}));
  const message = (answer.NeutronError ?? answer.error)?.message ?? answer.faultstring;
  throw new Refusal(response.status, message ?? `The server answered ${response.status}.`, answer);
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export async function json(path, options) {
  return (await call(path, options)).json();
}
