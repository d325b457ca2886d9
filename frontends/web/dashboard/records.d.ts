// Generated from protocol/ by scripts/generate. Do not edit.

export interface AgentInfo {
  name: string;
  state: string;
  sandbox: string;
  pid?: number;
  lives: number;
  mail: number;
  held: number;
  receiving: boolean;
  ended?: string;
  exit_code?: number;
  waits_for?: string;
  sent: number;
  received: number;
  cpu_seconds?: number;
  memory?: number;
  disk?: number;
  net_out: number;
  net_in: number;
  box?: string;
  box_seconds?: number;
  fallback?: string;
}

export interface MailboxInfo {
  name: string;
  kind: string;
  mail: number;
  held: number;
}

export interface Usage {
  messages: number;
  chain?: number;
  cpu_ms?: number;
  tokens: number;
}

export interface BudgetLimits {
  messages?: number;
  chain?: number;
  cpu_ms?: number;
  tokens?: number;
}

export interface Budget {
  agent?: string;
  used: Usage;
  limits: BudgetLimits;
  spent?: string;
}

export interface Session {
  name: string;
  id: string;
  state: "running" | "stopping" | "stopped";
  lead?: string;
  created_at: number;
  ended?: string;
  ok?: boolean;
  dead_letters: number;
  kept_volumes: number;
  agents: AgentInfo[];
  mailboxes: MailboxInfo[];
  approvals: number;
  warnings: string[];
  usage: Usage;
  budgets: Budget[];
  box_seconds?: number;
  snapshots?: number;
}

export interface GraphNode {
  name: string;
  kind: "agent" | "queue" | "topic" | "board" | "service";
  description?: string;
}

export interface GraphLink {
  from: string;
  to: string;
  approve: boolean;
  replies: boolean;
  artifacts: boolean;
  ports: number[];
}

export interface Graph {
  nodes: GraphNode[];
  links: GraphLink[];
}

export interface Attachment {
  name: string;
  ref: string;
  size: number;
  kind: "file" | "tree";
  executable: boolean;
}

export interface Entry {
  key: string;
  value?: unknown;
  value_base64?: string;
  artifacts: Attachment[];
  version: number;
  revision: number;
  by: string;
  deleted?: boolean;
}

export interface Output {
  agent: string;
  stream: "stdout" | "stderr";
  at: number;
  data?: string;
  data_base64?: string;
}
