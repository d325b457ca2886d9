// Generated from protocol/ by scripts/generate. Do not edit.

import { Caller } from "./caller.js";
import { type Named, idOf } from "./frames.js";
import { type Identity, type Status, toIdentity, toStatus } from "./records.js";

export class Calls extends Caller {
  /** End a message that is queued or held. */
  async cancel(message: Named): Promise<void> {
    await this.call("cancel", { message: idOf(message) });
  }

  /** Where a message is. */
  async status(message: Named): Promise<Status> {
    return toStatus(await this.call("status", { message: idOf(message) }));
  }

  /** Start a held message's lease again. */
  async renew(message: Named): Promise<void> {
    await this.call("renew", { message: idOf(message) });
  }

  /** End a named instance, such as `coder.auth`. */
  async stop(instance: string): Promise<void> {
    await this.call("stop", { instance });
  }

  /** This client's name and session, and whom it may reach. */
  async whoami(): Promise<Identity> {
    return toIdentity(await this.call("whoami"));
  }
}
