// Asks for the trace that the address names, shows its steps, and says when it is out of date.

/** @import { Condition, Item, Question, Step, Trace } from "./types" */
/** @import { Live } from "./live.js" */
import { json } from "./api.js";
import { sources } from "./cloud.js";
import { byId, clock, complaint, count, fill, h, icon } from "./dom.js";
import { Feed } from "./feed.js";
import { keyOf } from "./live.js";
import { command } from "./parts.js";
import { NO_QUESTION, go, question } from "./place.js";
import { offer } from "./search.js";

const POLL_MS = 1500;
/** @type {Record<Trace["outcome"], Condition>} */
const CONDITIONS = { delivered: "ok", dropped: "bad", unknown: "warn" };

const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));

export class Tracer {
  /** @type {Trace | undefined} */
  trace;
  /** The state of the cloud from just before the trace. */
  #basis = { at: new Date(), revision: "", faults: "" };
  #hasCloudChanged = false;
  #revisions = new Feed((signal) => this.#compare(signal), () => POLL_MS);
  /** Why the trace is shown as one that may no longer hold, if it is. */
  #doubt = "";
  #asked = JSON.stringify(NO_QUESTION);
  #live;
  #onChange;
  #turn = 0;

  /**
   * @param {Live} live
   * @param {() => void} onChange is called when the trace changes
   */
  constructor(live, onChange) {
    this.#live = live;
    this.#onChange = onChange;
    for (const end of ["from", "to"]) {
      const candidates = () => [...live.cloud.guests, ...live.cloud.all("floatingip"), ...(end === "to" ? live.cloud.all("loadbalancer") : [])];
      offer(field(end), { candidates, choose: (item, address) => this.setEnd(end, item, address), takesText: true });
      field(end).addEventListener("input", () => setField(end, field(end).value));
    }
    field("protocol").addEventListener("change", () => (field("port").disabled = field("protocol").value === "icmp"));
    byId("clear").addEventListener("click", () => {
      this.focus();
      this.clear();
    });
    byId("question").addEventListener("submit", (event) => {
      event.preventDefault();
      const [from = "", to = ""] = ["from", "to"].map((end) => field(end).dataset.chosen || field(end).value.trim());
      const [protocol, port] = [field("protocol").value, field("port").disabled ? "" : field("port").value];
      const asked = { from, source: field("from").dataset.source ?? "", to, protocol, port };
      this.#run(asked);
      go(asked);
    });
    this.#revisions.run(() => this.review());
  }

  /**
   * The field shows a name, and keeps the id, since names need not be unique. An address is traced as it is.
   * @param {string} end `from` or `to`
   * @param {Item} item
   * @param {string} [address] the one of its addresses that was asked for
   */
  setEnd(end, item, address) {
    if (item.kind === "floatingip") setField(end, item.label, item.summary);
    else if (address && end === "to") setField(end, address);
    else setField(end, address ?? item.label, item.id, address);
    const services = item.kind === "port" ? [] : sources(item, "part").map((part) => /^(\w+) (\d+)/.exec(part.summary));
    const [, protocol, port] = services.find(Boolean) ?? [];
    // A balancer or a forwarding answers no ping.
    if (end === "to" && port && field("port").disabled) setTraffic(protocol?.toLowerCase() === "udp" ? "udp" : "tcp", port);
  }

  /** Puts the keyboard where the question is still open. */
  focus() {
    (["from", "to"].map(field).find((it) => !it.value) ?? byId("run")).focus();
  }

  clear() {
    go(NO_QUESTION);
  }

  /** Catches up with the address, after a reload, a link or the Back button. */
  follow() {
    const asked = question();
    if (JSON.stringify(asked) === this.#asked || (asked.from && !this.#live.isFresh)) return;
    if (asked.from && asked.to) {
      const label = (/** @type {string} */ end) => this.#live.cloud.items.get(end)?.label ?? end;
      setField("from", asked.source || label(asked.from), asked.from, asked.source);
      setField("to", label(asked.to), asked.to);
      setTraffic(asked.protocol, asked.port);
    }
    this.#run(asked);
  }

  /** Stops vouching for the trace once the cloud has changed, or is out of sight. */
  review() {
    if (!this.trace) return;
    const { isFresh } = this.#live;
    this.#hasCloudChanged ||= isFresh && this.#faults() !== this.#basis.faults;
    const unseen = isFresh && !this.#revisions.error ? "" : "Whether the cloud has changed since is not known.";
    const doubt = this.#hasCloudChanged ? "The cloud has changed since." : unseen;
    if (doubt !== this.#doubt) this.#show(this.trace, doubt);
  }

  /** @returns {Condition} */
  get condition() {
    return this.trace && !this.#doubt ? CONDITIONS[this.trace.outcome] : "idle";
  }

  /** The trace in lines of text, for an export. */
  get notes() {
    if (!this.trace) return [];
    const { request, reply, caveats, summary } = this.trace;
    const steps = (/** @type {string} */ name, /** @type {Step[]} */ all) => all.map((it, index) => `${name} ${index + 1}: ${it.text}`);
    const heading = `Trace of ${subject(this.trace)}, at ${this.#basis.at.toISOString()}. ${this.#doubt}`.trim();
    return [heading, summary, ...steps("Request", request), ...steps("Reply", reply), ...caveats];
  }

  /** A node's death changes no record, but brings findings. */
  #faults() {
    return this.#live.findings.filter((it) => it.severity === "error").map(keyOf).sort().join();
  }

  /** @param {AbortSignal} signal */
  async #compare(signal) {
    if (!this.trace || this.#hasCloudChanged) return;
    const basis = this.#basis;
    const { revision } = await json("deuteron/v1/revision", { signal });
    if (basis === this.#basis) this.#hasCloudChanged ||= revision !== basis.revision;
  }

  /** @param {Question} asked */
  async #run(asked) {
    const { from, source, to, protocol, port } = asked;
    const turn = ++this.#turn;
    this.#asked = JSON.stringify(asked);
    this.#show(undefined);
    if (!from || !to) return;
    fill(byId("trace-result"), h("p.quiet", {}, "Following the packet through the switches…"));
    try {
      const body = { from, source: source || null, to, protocol, port: port ? Number(port) : null, flows: this.#live.session.operator };
      const [at, { revision }] = [new Date(), await json("deuteron/v1/revision")];
      const trace = await json("deuteron/v1/trace", { body });
      if (turn !== this.#turn) return;
      [this.#basis, this.#hasCloudChanged] = [{ at, revision, faults: this.#faults() }, false];
      this.#show(trace);
    } catch (error) {
      if (turn === this.#turn) fill(byId("trace-result"), complaint(error));
    }
  }

  /** @param {Trace | undefined} trace */
  #show(trace, doubt = "") {
    [this.trace, this.#doubt] = [trace, doubt];
    byId("clear").hidden = !trace;
    byId("trace-result").dataset.condition = this.condition;
    fill(byId("trace-result"), ...(trace ? [this.#notice(trace), ...story(trace)] : []));
    this.#onChange();
  }

  /** @param {Trace} trace */
  #notice(trace) {
    const [{ condition }, { drop, summary }] = [this, trace];
    const [, headline = "", sentence] = /^(.*?): (.*)$/s.exec(summary) ?? ["", summary];
    const time = h("time", { datetime: this.#basis.at.toISOString() }, clock(this.#basis.at));
    const again = () => {
      byId("run").focus();
      this.#run(question());
    };
    const advice = drop ? [h("p", {}, drop.advice), ...drop.commands.map(command)] : [];
    const body = this.#doubt
      ? [h("p", {}, this.#doubt), h("button.plain", { onclick: again, "data-key": "again" }, "Trace again")]
      : [h("p.summary", {}, sentence), ...advice];
    return h(
      "div.notice",
      { "data-condition": condition },
      h("strong.outcome", {}, icon(condition === "warn" ? "idle" : condition), this.#hasCloudChanged ? "Out of date" : this.#doubt ? "Not confirmed" : headline),
      h("p.quiet", {}, subject(trace), ", at ", time),
      ...body,
    );
  }
}

/** @type {(end: string, text: string, chosen?: string, source?: string) => void} */
function setField(end, text, chosen = "", source = "") {
  if (field(end).value !== text) field(end).value = text;
  Object.assign(field(end).dataset, { chosen, source });
}

/** @type {(protocol: string, port: string) => void} */
function setTraffic(protocol, port) {
  [field("protocol").value, field("port").value, field("port").disabled] = [protocol, port, protocol === "icmp"];
}

/** @param {Trace} trace */
function subject({ traffic, from, to }) {
  return `${traffic} from ${from.text} to ${to.text}`;
}

/** @param {Trace} trace */
function story({ drop, request, reply, caveats }) {
  const steps = (/** @type {Step[]} */ all) => h("ol.steps", {}, ...all.map(step));
  return [
    h("h2", {}, "Request"),
    steps(request),
    reply.length > 0 && h("details", { open: drop?.is_reply }, h("summary", {}, "Reply"), steps(reply)),
    ...caveats.map((caveat) => h("p.quiet", {}, caveat)),
  ];
}

/** @param {Step} step */
function step({ kind, text, records, node, flows }) {
  const [chief] = records;
  const lookups = flows.map((it) => h("pre", { title: it.flow ?? "no flow matched" }, `${it.node} ${it.bridge}\n${it.explained}`));
  return h(
    "li",
    { "data-step": kind },
    chief ? h("button.told", { "data-id": chief.id, "data-kind": chief.kind, "data-key": text }, text) : h("span.told", {}, text),
    flows.length > 0
      ? h("details", {}, h("summary", {}, [node?.name, count(flows.length, "flow")].filter(Boolean).join(" · ")), ...lookups)
      : node && h("span.hint", {}, node.name),
  );
}
