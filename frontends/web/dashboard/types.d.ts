// The API's values, as far as the page reads them. openapi.yaml describes them in full.

export interface Attachment {
  name: string;
  ref: string;
  size: number;
  kind: "file" | "tree";
}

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

/** Under `data` if they are UTF-8. */
export interface Bytes {
  data?: string;
  data_base64?: string;
}

export interface LogPage {
  output: (Bytes & { agent: string; stream: string; at: number })[];
  cursor: string;
}

export interface AgentInfo {
  name: string;
  state: string;
  sandbox: string;
  lives: number;
  mail: number;
  held: number;
  sent: number;
  received: number;
  net_in: number;
  net_out: number;
  cpu_seconds?: number;
  disk?: number;
  ended?: string;
  exit_code?: number;
  memory?: number;
  waits_for?: string;
}

export type Usage = Partial<Record<"messages" | "chain" | "cpu_ms" | "tokens", number>>;

export interface Budget {
  agent?: string;
  used: Usage;
  limits: Usage;
  spent?: string;
}

export interface SessionInfo {
  name: string;
  state: string;
  id: string;
  created_at: number;
  dead_letters: number;
  agents: AgentInfo[];
  mailboxes: { name: string; mail: number; held: number }[];
  approvals?: number;
  budgets?: Budget[];
  ended?: string;
  lead?: string;
  ok?: boolean;
  usage?: Usage;
  warnings?: string[];
}

export type NodeKind = "agent" | "queue" | "topic" | "board" | "service" | "operator";

export interface Topology {
  nodes: { name: string; kind: NodeKind; description?: string }[];
  links: { from: string; to: string; approve?: boolean }[];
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

export interface BoardEntry {
  key: string;
  version: number;
  by: string;
  artifacts?: Attachment[];
  value?: unknown;
  value_base64?: string;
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
