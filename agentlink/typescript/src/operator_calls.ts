// Generated from protocol/ by scripts/generate. Do not edit.

import { Client } from "./client.js";
import { type Listed, type Named, idOf } from "./frames.js";

/** A piece of what an agent printed: not whole lines, and not safe for a terminal. */
export interface Output {
  readonly agent: string;
  readonly stream: "stdout" | "stderr";
  /** Milliseconds since 1970. */
  readonly at: number;
  readonly data: Buffer;
}

export class OperatorCalls extends Client {
  /** List the dead letters. */
  async deadLetters(): Promise<Listed[]> {
    return this.allPages("dead_list", "letters");
  }

  /** Put a dead letter back. */
  async retryDead(message: Named): Promise<void> {
    await this.call("dead_retry", { message: idOf(message) });
  }

  /** Delete a dead letter. */
  async dropDead(message: Named): Promise<void> {
    await this.call("dead_drop", { message: idOf(message) });
  }

  /** List the messages that wait for a person. */
  async approvals(): Promise<Listed[]> {
    return this.allPages("approvals", "messages");
  }

  /** Release a message. */
  async approve(message: Named): Promise<void> {
    await this.call("approve", { message: idOf(message) });
  }

  /** Refuse a message, and tell its sender why. */
  async reject(message: Named, reason: string): Promise<void> {
    await this.call("reject", { message: idOf(message), reason });
  }

  /** Stop a session and keep its data. It answers once nothing of the session runs. */
  async down(): Promise<void> {
    await this.call("down");
  }

  /** Stop a session and delete its data. A second call with the session's id does nothing. */
  async remove(): Promise<void> {
    await this.call("rm");
  }

  /** Freeze an agent, or all. */
  async pause(agent?: string): Promise<void> {
    await this.call("pause", { agent });
  }

  /** Undo a pause. */
  async resume(agent?: string): Promise<void> {
    await this.call("resume", { agent });
  }

  /** Give one agent a new life; with `fresh`, on an empty volume. */
  async restart(agent: string, { fresh }: { fresh?: boolean } = {}): Promise<void> {
    await this.call("restart", { agent, fresh });
  }

  /** Take a snapshot of the session, and give its name. */
  async snapshot(name?: string): Promise<string> {
    return (await this.call("snapshot", { name })).name as string;
  }

  /** Make a stopped copy of the session, and give the name by which `up` starts it. */
  async fork({ snapshot, name }: { snapshot?: string; name?: string } = {}): Promise<string> {
    return (await this.call("fork", { snapshot, name })).name as string;
  }
}
