// Asks for a trace, and shows its steps.

/** @import { Item, Step, Trace } from "./types" */
/** @import { Live } from "./live.js" */
import { json } from "./api.js";
import { byId, complaint, count, fill, h, icon } from "./dom.js";
import { offer } from "./search.js";

const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));

export class Tracer {
  /** @type {Trace | undefined} */
  trace;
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
    const ends = () => [...live.cloud.all("port"), ...live.cloud.all("floatingip")];
    for (const end of ["from", "to"]) {
      offer(field(end), ends, (item) => this.setEnd(end, item), true);
      field(end).addEventListener("input", () => delete field(end).dataset.chosen);
    }
    field("protocol").addEventListener("change", () => (field("port").disabled = field("protocol").value === "icmp"));
    byId("clear").addEventListener("click", () => this.clear());
    byId("question").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#run();
    });
  }

  /**
   * The field shows the name, and keeps the id, since names need not be unique.
   * @param {string} end `from` or `to`
   * @param {Item} item
   */
  setEnd(end, item) {
    field(end).value = item.label;
    field(end).dataset.chosen = item.kind === "port" ? item.id : item.summary;
  }

  /** Puts the keyboard where the question is still open. */
  focus() {
    (["from", "to"].map(field).find((it) => !it.value) ?? byId("run")).focus();
  }

  clear() {
    this.#turn += 1;
    this.#show(undefined);
  }

  async #run() {
    const [from, to] = ["from", "to"].map((end) => field(end).dataset.chosen ?? field(end).value.trim());
    const port = field("port").disabled ? null : field("port").valueAsNumber;
    const question = { from, to, protocol: field("protocol").value, port, flows: this.#live.session.operator };
    const turn = ++this.#turn;
    fill(byId("trace-result"), h("p.quiet", {}, "Following the packet through the switches…"));
    try {
      const trace = await json("deuteron/v1/trace", question);
      if (turn === this.#turn) this.#show(trace);
    } catch (error) {
      if (turn !== this.#turn) return;
      this.#show(undefined);
      fill(byId("trace-result"), complaint(error));
    }
  }

  /** @param {Trace | undefined} trace */
  #show(trace) {
    this.trace = trace;
    byId("clear").hidden = !trace;
    fill(byId("trace-result"), ...(trace ? result(trace) : []));
    this.#onChange();
  }
}

/** @param {Trace} trace */
function result({ from, to, traffic, delivered, drop, request, reply, caveats }) {
  const condition = delivered ? "ok" : "bad";
  const outcome = delivered ? "Delivered, and answered" : drop?.is_reply ? "The reply is dropped" : "Dropped";
  const steps = (/** @type {Step[]} */ all) => h("ol.steps", {}, ...all.map(step));
  return [
    h(
      "div.notice",
      { "data-condition": condition },
      h("strong.outcome", {}, icon(condition), outcome),
      h("p", {}, drop ? drop.text : `${traffic} from ${from.text} to ${to.text}`),
      drop && h("p", {}, drop.advice),
      ...(drop?.commands ?? []).map(command),
    ),
    h("h2", {}, "Request"),
    steps(request),
    reply.length > 0 && h("details", { open: drop?.is_reply }, h("summary", {}, "Reply"), steps(reply)),
    ...caveats.map((caveat) => h("p.quiet", {}, caveat)),
  ];
}

/** Lines break between words, and not at an option's dashes. @param {string} text */
function command(text) {
  return h("pre.command", {}, ...text.split(/( )/).map((word) => (word === " " ? word : h("span", {}, word))));
}

/** @param {Step} step */
function step({ kind, text, records, node, flows }) {
  const [chief] = records;
  const lookups = flows.map((it) => h("pre", { title: it.flow ?? "no flow matched" }, `${it.node} ${it.bridge}\n${it.explained}`));
  return h(
    "li",
    { "data-step": kind },
    chief ? h("button.told", { "data-id": chief.id, "data-kind": chief.kind }, text) : h("span.told", {}, text),
    flows.length > 0
      ? h("details", {}, h("summary", {}, [node?.name, count(flows.length, "flow")].filter(Boolean).join(" · ")), ...lookups)
      : node && h("span.hint", {}, node.name),
  );
}
