// The answers of the server's routes, and the page's own shapes.

export interface Vertex {
  id: string;
  kind: string;
  name: string;
  project_id: string;
  summary: string;
  status?: "active" | "down" | "error" | "disabled";
  node?: string;
  external?: boolean;
}

export interface Graph {
  vertices: Vertex[];
  edges: { from: string; to: string; kind: string; label?: string }[];
  notes?: string[];
}

export interface Kind {
  display_name: string;
  api: { path: string; singular: string } | null;
}

export interface Session {
  project_id: string;
  project_name: string;
  user_name: string;
  operator: boolean;
}

export interface Switch {
  node: string;
  bridge: string;
  connected: boolean;
  in_sync: boolean;
  flows: number;
  refused: string[];
  repairs: number;
}

export interface Finding {
  check: string;
  severity: "error" | "warning";
  node: string | null;
  record: string | null;
  problem: string;
  remedy: string;
  /** Each is also a line of the remedy. */
  commands?: { node: string | null; line: string }[];
  /** Its owner asked for it, so it is no fault. */
  is_deliberate?: boolean;
}

export interface FlowLine {
  text: string;
  packets: number;
  explanation: { table: string; when: string[]; then: string[] } | null;
}

export interface BridgeFlows {
  node: string;
  bridge: string;
  problem: string | null;
  flows: FlowLine[];
}

export interface Mention {
  kind: string;
  id: string;
  name: string;
}

export interface Step {
  kind: string;
  text: string;
  records: Mention[];
  node: Mention | null;
  flows: { node: string; bridge: string; table: number; flow: string | null; explained: string }[];
}

export interface Trace {
  from: { text: string; records: Mention[] };
  to: { text: string; records: Mention[] };
  traffic: string;
  outcome: "delivered" | "dropped" | "unknown";
  summary: string;
  /** Where the request really ends. */
  reached: Mention[];
  request: Step[];
  reply: Step[];
  caveats: string[];
  drop: { is_reply: boolean; text: string; advice: string; commands: string[] } | null;
}

export type Condition = "bad" | "warn" | "ok" | "idle";

/** A vertex, joined to its neighbours. */
export interface Item extends Vertex {
  label: string;
  out: Link[];
  in: Link[];
  condition: Condition;
  /** The condition in words. Empty when there is nothing to say. */
  note: string;
  /** How many flows a bridge should hold. */
  flows?: number;
}

export interface Link {
  item: Item;
  kind: string;
  label: string;
}

export interface Change {
  at: Date;
  /** Absent for a record that is gone, and for many records at once. */
  id?: string;
  subject: string;
  label: string;
  what: string;
  condition: Condition;
}

/** What a trace asks. */
export interface Question {
  from: string;
  /** The one of its addresses that a port sends from. */
  source: string;
  to: string;
  protocol: string;
  port: string;
}

/** What the address bar holds, so that any sight can be linked to. */
export interface Place extends Question {
  view: string;
  /** A project's id, or in the physical view a node's. */
  scope: string;
  panel: string;
  /** The chosen record, and its kind if it is not in the graph. */
  id: string;
  kind: string;
}

/** A trace, as a way through one view. */
export interface Route {
  stops: Item[];
  /** The index of the last stop that the packet reached. */
  reached: number;
  /** Delivered, dropped, not known to go further, or out of date. */
  condition: Condition;
}

export interface Marks {
  chosen: Item | undefined;
  route: Route | undefined;
}

/** From left to right: backbones, then either tiles, or bands of hubs and cards. */
export interface Layout {
  backbones: Item[];
  bands: Band[];
  tiles: Tile[];
  caption: string;
  /** How many bands or tiles were left out. */
  more: number;
}

export interface Band {
  title?: Item;
  hubs: Item[];
  /** Those of a router. */
  services: Item[];
  cards: Card[];
}

export interface Card {
  item: Item;
  ports: Item[];
  services: Item[];
}

export interface Tile {
  scope: string;
  kind: string;
  label: string;
  facts: string;
  trouble: string;
  /** The trouble is the node's, and not just that of some ports on it. */
  isOwnTrouble: boolean;
  condition: Condition;
  ports: Item[];
}
