// Projects' names, as far as Keystone tells them to this user.

import { json } from "./api.js";

const SOONEST_MS = 30_000;

/** @type {Map<string, string>} */
const names = new Map();
/** Keystone's list has been read since these were first seen. @type {Set<string>} */
const asked = new Set();
let lastAsked = -Infinity;

/** Its id, if the name is not known. @param {string} id */
export function projectName(id) {
  return names.get(id) || id;
}

/**
 * @param {Set<string>} ids
 * @returns {Promise<boolean>} whether any name is new
 */
export async function learnProjects(ids) {
  const unknown = [...ids].filter((id) => !names.has(id) && !asked.has(id));
  if (!unknown.length || performance.now() - lastAsked < SOONEST_MS) return false;
  lastAsked = performance.now();
  // Ids serve meanwhile, and the next look at the graph tries again.
  const answer = await json("deuteron/v1/projects").catch(() => undefined);
  if (!answer) return false;
  for (const id of unknown) asked.add(id);
  for (const { id, name } of answer.projects) names.set(id, name);
  return unknown.some((id) => names.has(id));
}
