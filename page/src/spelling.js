// Turns the usual spellings of MACs, addresses and prefixes into those that the server writes.

/**
 * The word itself, and whatever else it may mean.
 * @param {string} word in lower case
 */
export function spellings(word) {
  const [host = "", length] = word.split("/");
  const address = ipv4(host, length !== undefined) ?? ipv6(host);
  return [...new Set([word, mac(word), address, address && length && prefix(address, length)])].filter(isText);
}

/** @type {(it: unknown) => it is string} */
const isText = (it) => typeof it === "string" && it !== "";

/** Such as `fa-16-3e-0-1-2`, `fa16.3e00.0102` or `fa163e000102`, or the beginning of one. @param {string} word */
function mac(word) {
  if (/^([\da-f]{1,2}[:-]){5}[\da-f]{1,2}$/.test(word)) return word.split(/[:-]/).map((it) => it.padStart(2, "0")).join(":");
  const isMac = /^([\da-f]{2}-){2,5}[\da-f]{0,2}$|^([\da-f]{4}[.-]){1,2}[\da-f]{1,4}$|^[\da-f]{6}-?[\da-f]{0,6}$/.test(word);
  return isMac ? word.replace(/[.-]/g, "").match(/..?/g)?.join(":") : undefined;
}

/**
 * @param {string} text
 * @param {boolean} mayBeShort as in `10.1/16`
 */
function ipv4(text, mayBeShort) {
  const parts = text.split(".");
  if (parts.length > 4 || (parts.length < 4 && !mayBeShort) || !parts.every((it) => /^\d{1,3}$/.test(it))) return undefined;
  return [...parts, 0, 0, 0].slice(0, 4).map(Number).join(".");
}

/** @param {string} text */
function ipv6(text) {
  const bare = text.replace(/^\[(.*)\]$/, "$1");
  return /^[\da-f:.]+$/.test(bare) && URL.canParse(`http://[${bare}]`) ? new URL(`http://[${bare}]`).hostname.slice(1, -1) : undefined;
}

/**
 * The prefix that holds the address.
 * @param {string} address
 * @param {string} length a number, or a netmask
 */
function prefix(address, length) {
  const ones = (/** @type {string} */ octet) => Number(octet).toString(2).replaceAll("0", "").length;
  const bits = length.includes(".") ? length.split(".").reduce((sum, octet) => sum + ones(octet), 0) : Number(length);
  /** @type {(groups: number[], width: number) => number[]} */
  const masked = (groups, width) => groups.map((it, index) => it - (it % 2 ** Math.max(0, Math.min(width, (index + 1) * width - bits))));
  if (!address.includes(":")) return `${masked(address.split(".").map(Number), 8).join(".")}/${bits}`;
  const [head = [], tail = []] = address.split("::").map((half) => half.split(":").filter(Boolean).map((it) => parseInt(it, 16)));
  const groups = masked([...head, ...Array(8 - head.length - tail.length).fill(0), ...tail], 16);
  return `${ipv6(groups.map((it) => it.toString(16)).join(":"))}/${bits}`;
}
