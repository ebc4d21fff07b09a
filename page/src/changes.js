// What has come, gone or changed its condition since the page was opened.

/** @import { Change, Item } from "./types" */
/** @import { Cloud } from "./cloud.js" */
import { figure } from "./dom.js";
import { kindName } from "./kinds.js";

const MAX_KEPT = 25;
/** More alike changes at once than this become one line. */
const MAX_ALIKE = 3;
const SERVICES = ["loadbalancer", "member", "trunk", "port_forwarding", "firewall_group", "ipsec_site_connection"];

export class Changes {
  /** The newest first. @type {Change[]} */
  recent = [];
  /** @type {Map<string, Item> | undefined} */
  #last;

  /** @param {Cloud} cloud */
  note(cloud) {
    // Bridges come and go with their nodes, which also take on their troubles.
    const items = ["node", "network", "subnet", "router", "port", "floatingip", ...SERVICES].flatMap((kind) => cloud.all(kind));
    const [before, now, at] = [this.#last, new Map(items.map((item) => [item.id, { ...item }])), new Date()];
    this.#last = now;
    if (!before) return;
    /** @type {Map<string, Change[]>} */
    const groups = new Map();
    /** @type {(item: Item, what: string, id?: string) => void} */
    const add = (item, what, id) => {
      const key = `${item.kind} ${what}`;
      const change = { at, id, subject: kindName(item), label: item.label, what, condition: id ? item.condition : "idle" };
      groups.set(key, groups.get(key) ?? []).get(key)?.push(change);
    };
    for (const item of items) {
      const old = before.get(item.id);
      if (!old) add(item, "created", item.id);
      else if (old.note !== item.note) add(item, item.note || "well again", item.id);
      else if (old.node !== item.node && item.node) add(item, `moved to ${item.node}`, item.id);
    }
    for (const item of before.values()) if (!now.has(item.id)) add(item, "deleted");
    this.recent = [...[...groups.values()].flatMap(summarized), ...this.recent].slice(0, MAX_KEPT);
  }
}

/** @param {Change[]} alike */
function summarized(alike) {
  const [first] = alike;
  if (!first || alike.length <= MAX_ALIKE) return alike;
  return [{ ...first, id: undefined, subject: "", label: `${figure(alike.length)} ${first.subject}s` }];
}
