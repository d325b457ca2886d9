// The API's values that records.d.ts does not have, or that the page reads in a wider shape.

import type { Attachment as Stored, Graph, GraphNode, Output, Session } from "./records.js";

export type { AgentInfo, Budget } from "./records.js";
export type { BudgetLimits as Usage, Entry as BoardEntry } from "./records.js";

/** An older broker may lack these keys. */
type Recent = "approvals" | "budgets" | "usage" | "warnings";
export type SessionInfo = Omit<Session, Recent> & Partial<Pick<Session, Recent>>;

/** The page also makes one for each file of a folder. */
export type Attachment = Omit<Stored, "executable">;

export interface Content {
  body?: unknown;
  body_base64?: string;
  artifacts?: Attachment[];
}

export interface JournalEvent extends Content {
  event: string;
  at: number;
  address?: string;
  agent?: string;
  attempt?: number;
  board?: string;
  by?: string;
  bytes_in?: number;
  bytes_out?: number;
  cause?: string;
  connections?: number;
  copy_of?: string;
  deleted?: boolean;
  duration_ms?: number;
  ended?: string;
  endpoint?: string;
  error?: string;
  exit_code?: number;
  from?: string;
  how?: string;
  id?: string;
  key?: string;
  locked?: boolean;
  ok?: boolean;
  reason?: string;
  reply_to?: string;
  request?: boolean;
  state?: string;
  text?: string;
  to?: string;
  value?: unknown;
  value_base64?: string;
  why?: string;
}

export interface EventPage {
  events: JournalEvent[];
  cursor: number;
  trimmed?: boolean;
}

export interface LogPage {
  output: Output[];
  cursor: string;
}

/** The page adds a node for the operator. */
export type NodeKind = GraphNode["kind"] | "operator";

export interface Topology {
  nodes: (Omit<GraphNode, "kind"> & { kind: NodeKind })[];
  links: Graph["links"];
}

/** A dead letter, or a message that waits for approval. */
export interface Letter extends Content {
  id: string;
  from: string;
  to: string;
  at?: number;
  attempt?: number;
  error?: string;
}

export interface FileEntry {
  name: string;
  kind: string;
  size?: number;
}

export interface TreeEntry {
  path: string;
  kind: string;
  size?: number;
  target?: string;
}
