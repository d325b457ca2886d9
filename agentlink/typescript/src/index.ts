// "bulkhead-agentlink": for an agent, in its sandbox.

export { Agent, serve } from "./agent.js";
export * from "./shared.js";
