// "bulkhead-agentlink/host": for a program that runs teams.

export * from "./shared.js";
export { connect, type Topology, up, type UpOptions } from "./starting.js";
export type { Executed, ExecOptions, JournalEvent, SessionInfo, Team } from "./team.js";
export type { Output } from "./operator_calls.js";
