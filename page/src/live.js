// Keeps a copy of the cloud current, while the tab can be seen.

/** @import { Agent, Finding, Graph, Session, Switch } from "./types" */
import { Refusal, call, json } from "./api.js";
import { Changes } from "./changes.js";
import { Cloud } from "./cloud.js";

const POLL_MS = 2000;
/** The doctor reads every switch. It is called this seldom, or sooner once the symptoms have changed. */
const DOCTOR_MS = 300_000;
const DOCTOR_SOONEST_MS = 30_000;
/** The page waits this many times as long as an answer took, so a busy server is asked less. */
const RESTRAINT = 5;
const AGENTS = "v2.0/agents?agent_type=Open+vSwitch+agent&fields=host&fields=alive";

export class Live {
  cloud = new Cloud([]);
  changes = new Changes();
  /** @type {Agent[]} */
  agents = [];
  /** @type {Switch[]} */
  switches = [];
  /** @type {{ findings: Finding[], at?: Date, error?: unknown, isBusy: boolean }} */
  doctor = { findings: [], isBusy: false };
  /** Why the copy may be stale. @type {unknown} */
  error;
  /** @type {Date | undefined} */
  updated;
  /** @type {Map<string, { tag: string | null, graph: Graph }>} */
  #graphs = new Map();
  #health = "";
  #examined = { time: -Infinity, symptoms: "" };
  #onChange;

  /**
   * @param {Session} session
   * @param {(hasChanged: boolean) => void} onChange is called after each look at the server
   */
  constructor(session, onChange) {
    this.session = session;
    this.#onChange = onChange;
  }

  start() {
    repeat(POLL_MS, () => this.#refresh());
  }

  async examine() {
    if (this.doctor.isBusy) return;
    this.doctor.isBusy = true;
    this.#examined = { time: performance.now(), symptoms: this.#symptoms() };
    this.#onChange(true);
    this.doctor = await json("deuteron/v1/doctor").then(
      ({ findings }) => ({ findings, at: new Date(), isBusy: false }),
      (error) => ({ findings: [], error, isBusy: false }),
    );
    this.#assess(true);
  }

  async #refresh() {
    const views = this.session.operator ? ["view=logical", "view=physical&without_ports=true"] : ["view=logical"];
    const before = [...this.#graphs.values()];
    const looks = [...views.map((query) => this.#fetch(query)), this.#fetchHealth()];
    this.error = (await Promise.allSettled(looks)).find((look) => look.status === "rejected")?.reason;
    if (!this.error) this.updated = new Date();
    const graphs = [...this.#graphs.values()];
    const isNew = graphs.some((it, index) => it !== before[index]);
    if (isNew) this.cloud = new Cloud(graphs.map((it) => it.graph));
    this.#assess(isNew);
    if (!this.session.operator || this.error) return;
    const interval = this.#examined.symptoms === this.#symptoms() ? DOCTOR_MS : DOCTOR_SOONEST_MS;
    if (performance.now() - this.#examined.time > interval) this.examine();
  }

  #symptoms() {
    const down = this.cloud.all("port").filter((port) => port.node && port.status !== "active");
    return JSON.stringify([this.agents, this.switches.map((it) => it.connected), down.length]);
  }

  /** @param {string} query */
  async #fetch(query) {
    const response = await call(`deuteron/v1/topology?${query}`, { tag: this.#graphs.get(query)?.tag });
    if (response.ok) this.#graphs.set(query, { tag: response.headers.get("etag"), graph: await response.json() });
  }

  async #fetchHealth() {
    if (!this.session.operator) return;
    const [{ agents }, { switches }] = await Promise.all([json(AGENTS), json("deuteron/v1/switches")]);
    [this.agents, this.switches] = [agents, switches];
  }

  /** @param {boolean} isNew whether the graph or the doctor's report is */
  #assess(isNew) {
    const health = JSON.stringify([this.agents, this.switches]);
    const hasChanged = isNew || health !== this.#health;
    this.#health = health;
    if (hasChanged) this.cloud.assess(this.agents, this.switches, this.doctor.findings);
    if (hasChanged && this.updated) this.changes.note(this.cloud);
    this.#onChange(hasChanged);
  }

  get isSignedOut() {
    return this.error instanceof Refusal && this.error.status === 401;
  }
}

/**
 * @param {number} interval
 * @param {() => Promise<void>} work
 */
async function repeat(interval, work) {
  for (;;) {
    const started = performance.now();
    await work().catch(reportError);
    const pause = Math.max(interval, Math.min(30_000, RESTRAINT * (performance.now() - started)));
    await new Promise((resolve) => setTimeout(resolve, pause));
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}
