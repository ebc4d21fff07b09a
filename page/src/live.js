// Keeps a copy of the cloud and of its health current, while the tab can be seen.

/** @import { Finding, Graph, Item, Session, Switch } from "./types" */
import { Refusal, call, json } from "./api.js";
import { Changes } from "./changes.js";
import { Cloud } from "./cloud.js";
import { Feed } from "./feed.js";
import { learnProjects } from "./projects.js";

const POLL_MS = 1500;
const HEARTBEAT_PATIENCE_MS = 4000;
const WATCH_MS = 500;
/** The doctor reads every flow of every switch, so it is called this seldom. The server repeats the probes alone. */
const DOCTOR_MS = 300_000;
const DOCTOR_RETRY_MS = 60_000;
const DOCTOR_RESTRAINT = 20;

/** @type {(finding: Finding) => string} */
export const keyOf = ({ check, node, record }) => `${check} ${node} ${record}`;

/** @type {(node: Finding["node"], switches: Switch[]) => number} */
const repairsOn = (node, switches) => switches.reduce((sum, it) => sum + (it.node === node ? it.repairs : 0), 0);

export class Live {
  cloud = new Cloud([]);
  changes = new Changes();
  /** Causes come first. It is empty while the page is stale. @type {Finding[]} */
  findings = [];
  /** Whether the copy is known to be current. */
  isFresh = false;
  doctor = new Feed((signal) => this.#examine(signal), () => DOCTOR_MS, DOCTOR_RESTRAINT);
  /** When the newest probes behind the findings ended, by this machine's clock. */
  probedAt = 0;
  /** Of the records that no view draws. @type {{ items: Map<string, Item>, isCurrent: boolean, error?: unknown }} */
  others = { items: new Map(), isCurrent: false };
  #heartbeat = new Feed((signal) => this.#beat(signal), () => POLL_MS);
  #graph = new Feed((signal) => this.#fetchGraphs(signal), () => POLL_MS);
  #health = new Feed((signal) => this.#fetchHealth(signal), () => POLL_MS);
  /** @type {Finding[]} */
  #observed = [];
  /** What only the full examination found, and nothing has outdated since. @type {Finding[]} */
  #examined = [];
  /** The switches as they were when it began. @type {Switch[]} */
  #examinedSwitches = [];
  #examinedAt = 0;
  /** @type {Switch[]} */
  #switches = [];
  /** @type {Map<string, { tag: string | null, graph: Graph }>} */
  #graphs = new Map();
  /** @type {(Graph | undefined)[]} */
  #joined = [];
  /** @type {Promise<void> | undefined} */
  #loadingOthers;
  /** @type {{ graph: Graph, cloud: Cloud } | undefined} */
  #whole;
  #assessed = { cloud: this.cloud, state: "" };
  #onChange;

  /**
   * @param {Session} session
   * @param {(hasChanged: boolean) => void} onChange is called after each answer, and when the page goes stale
   */
  constructor(session, onChange) {
    this.session = session;
    this.#onChange = onChange;
  }

  start() {
    for (const feed of this.#feeds) feed.run(() => this.#assess());
    setInterval(() => this.isFresh && !this.#feeds.every((feed) => feed.isFresh) && this.#assess(), WATCH_MS);
    if (this.session.operator) this.doctor.run(() => this.#assess());
  }

  get #feeds() {
    return [this.#heartbeat, this.#graph, this.#health];
  }

  /** Why the copy is stale, if more is known than that an answer is late. */
  get error() {
    return this.#feeds.find((feed) => feed.error)?.error;
  }

  get updated() {
    return this.#graph.at;
  }

  /** The first answers are still on their way. */
  get isStarting() {
    return !this.error && this.#feeds.some((feed) => !feed.at);
  }

  get isSignedOut() {
    return this.#feeds.some(({ error }) => error instanceof Refusal && error.status === 401);
  }

  /** @param {string} id */
  find(id) {
    return this.cloud.items.get(id) ?? this.others.items.get(id);
  }

  /** Every record is many times the drawn ones, so the rest are fetched only when they are looked for. */
  loadOthers() {
    this.others.isCurrent = false;
    this.#loadingOthers ??= this.#fetch("view=all")
      .then((graph) => {
        if (graph !== this.#whole?.graph) this.#whole = { graph, cloud: new Cloud([graph]) };
        const undrawn = [...this.#whole.cloud.items].filter(([id]) => !this.cloud.items.has(id));
        this.others = { items: new Map(undrawn), isCurrent: true };
      })
      .catch((error) => void (this.others.error = error))
      .finally(() => (this.#loadingOthers = undefined));
    return this.#loadingOthers;
  }

  /**
   * The other requests may be slow by right. After a silence, they may also wait on a connection that is dead.
   * @param {AbortSignal} signal
   */
  async #beat(signal) {
    await call("deuteron/v1/session", { signal, patience: HEARTBEAT_PATIENCE_MS });
    if (this.doctor.error && !this.doctor.isBusy && (this.#heartbeat.error || Date.now() > this.#examinedAt + DOCTOR_RETRY_MS)) this.doctor.hurry();
    if (this.#heartbeat.error) for (const feed of [this.#graph, this.#health]) feed.hurry();
  }

  /** @param {AbortSignal} signal */
  async #fetchGraphs(signal) {
    const views = this.session.operator ? ["view=logical", "view=physical&without_ports=true"] : ["view=logical"];
    const graphs = await Promise.all(views.map((query) => this.#fetch(query, signal)));
    if (graphs.some((graph, index) => graph !== this.#joined[index])) [this.cloud, this.#joined] = [new Cloud(graphs), graphs];
    learnProjects(this.cloud.projects).then((isNews) => isNews && this.#onChange(true));
  }

  /**
   * @param {string} query
   * @param {AbortSignal} [signal]
   * @returns {Promise<Graph>} the same object as before, if nothing has changed
   */
  async #fetch(query, signal) {
    const known = this.#graphs.get(query);
    const response = await call(`deuteron/v1/topology?${query}`, { tag: known?.tag, isPoll: true, signal });
    const graph = known && !response.ok ? known.graph : await response.json();
    this.#graphs.set(query, { tag: response.headers.get("etag"), graph });
    return graph;
  }

  /** @param {AbortSignal} signal */
  async #fetchHealth(signal) {
    const { operator } = this.session;
    const [{ findings, probed_seconds_ago }, { switches }] = await Promise.all([
      json(`deuteron/v1/health${operator ? "?probes=true" : ""}`, { signal }),
      operator ? json("deuteron/v1/switches", { isPoll: true, signal }) : { switches: [] },
    ]);
    [this.#observed, this.#switches] = [findings, switches];
    if (!this.#examinedSwitches.length) this.#examinedSwitches = switches;
    // The age is rounded down.
    const probedAt = Date.now() - 1000 * ((probed_seconds_ago ?? Infinity) + 1);
    const hasNewerProbes = probedAt > Number(this.doctor.at);
    this.probedAt = Math.max(this.probedAt, probedAt);
    /** @type {(finding: Finding) => boolean} */
    const isOutdated = ({ check, node }) => (check === "drift" ? repairsOn(node, switches) !== repairsOn(node, this.#examinedSwitches) : hasNewerProbes);
    this.#examined = this.#unobserved(this.#examined).filter((finding) => !isOutdated(finding));
  }

  /** @param {AbortSignal} signal */
  async #examine(signal) {
    this.#assess();
    const switches = this.#switches;
    this.#examinedAt = Date.now();
    this.#examined = this.#unobserved((await json("deuteron/v1/doctor", { signal })).findings);
    [this.#examinedSwitches, this.probedAt] = [switches, Date.now()];
  }

  /** @param {Finding[]} findings */
  #unobserved(findings) {
    const observed = new Set(this.#observed.map(keyOf));
    return findings.filter((finding) => !observed.has(keyOf(finding)));
  }

  #assess() {
    const { cloud, doctor } = this;
    this.isFresh = this.#feeds.every((feed) => feed.isFresh);
    this.findings = this.isFresh ? [...(doctor.error ? [] : this.#examined), ...this.#observed] : [];
    this.findings.sort((a, b) => Number(a.is_deliberate ?? false) - Number(b.is_deliberate ?? false));
    const examination = [doctor.at, doctor.isBusy, String(doctor.error)];
    const state = JSON.stringify([this.isFresh, this.isStarting, String(this.error), this.findings, this.#switches, examination]);
    const hasChanged = cloud !== this.#assessed.cloud || state !== this.#assessed.state;
    this.#assessed = { cloud, state };
    if (hasChanged && this.isFresh) {
      cloud.assess(this.#switches, this.findings);
      this.changes.note(cloud);
    } else if (hasChanged) cloud.forgetHealth();
    this.#onChange(hasChanged);
  }
}
