import { Channel } from "./channel.js";
import { Client } from "./client.js";
import { InvalidError, UnavailableError } from "./errors.js";
import { Program } from "./program.js";
import type { Handler, ServeOptions } from "./serving.js";

const SCHEME = "ipc://";

/** A client of the agent whose sandbox this process is in. It connects at its first call. */
export class Agent extends Client {
  constructor() {
    const { AGENTLINK_ENDPOINT: endpoint, PATH = "/usr/bin:/bin" } = process.env;
    if (!endpoint) {
      throw new UnavailableError(
        "$AGENTLINK_ENDPOINT is not set, so this is not an agent's sandbox; on the host, use " +
          '`up` or `connect` from "bulkhead-agentlink/host"',
      );
    }
    if (!endpoint.startsWith(SCHEME)) {
      throw new InvalidError(`$AGENTLINK_ENDPOINT must be ipc://PATH, not "${endpoint}"`);
    }
    super(
      new Channel({ path: endpoint.slice(SCHEME.length) }),
      new Program("agentlink", { ...process.env, PATH: `${PATH}:/run/bulkhead/bin` }),
    );
  }
}

/** `Agent.serve`, on a client of its own. */
export async function serve<T = unknown>(
  handler: Handler<T>,
  options?: ServeOptions,
): Promise<void> {
  const agent = new Agent();
  try {
    await agent.serve(handler, options);
  } finally {
    await agent.close();
  }
}
