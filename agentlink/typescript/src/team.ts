import { Buffer } from "node:buffer";

import type { Broker } from "./broker.js";
import {
  BulkheadError,
  ignoring,
  NotFoundError,
  optionsOf,
  refuseOthers,
  TimedOutError,
} from "./errors.js";
import { type Frame, idOf, type Named } from "./frames.js";
import { OperatorCalls, type Output } from "./operator_calls.js";
import { type Abortable, timeLeft, until, type Waiting } from "./waiting.js";

const PIECE = 64 * 1024; // Of a command's input.

/** What closing a team does to its session. */
type Ending = "leave" | "stop" | "remove";

/** As `bulkhead ps SESSION --json` prints it. */
export interface SessionInfo extends Frame {
  id: string;
  name: string;
  state: string;
  agents: (Frame & { name: string; state: string })[];
}

/** As `bulkhead trace --json` prints it. */
export interface JournalEvent extends Frame {
  event: string;
}

export interface ExecOptions extends Waiting {
  stdin?: string | Uint8Array | undefined;
}

export interface Executed {
  readonly exitCode: number;
  readonly stdout: Buffer;
  readonly stderr: Buffer;
}

interface Following extends Abortable {
  /** Goes on until the session stops. */
  follow?: boolean | undefined;
}

export function warn(words: string): void {
  process.emitWarning(words, "BulkheadWarning");
}

/** The operator of one session: all that an agent can do, and the control API's calls. */
export class Team extends OperatorCalls {
  readonly name: string;
  readonly #broker: Broker;
  readonly #ending: Ending;
  #closing: Promise<void> | undefined;

  /** Use `up` or `connect`. */
  constructor(
    broker: Broker,
    /** Unlike the name, it never means a later session. */
    readonly id: string,
    ending: Ending,
  ) {
    super(broker.channel(id), broker.program);
    this.name = id.replace(/@.*/, "");
    this.#broker = broker;
    this.#ending = ending;
  }

  /** Also stops or removes the session, if it came from `up`. */
  override close(): Promise<void> {
    return (this.#closing ??= this.#end()
      .catch(ignoring(NotFoundError))
      .finally(() => super.close()));
  }

  /** Closes the client, and leaves the session as it is. */
  detach(): Promise<void> {
    return (this.#closing ??= super.close());
  }

  async #end(): Promise<void> {
    if (this.#ending === "leave") return;
    if (this.#ending === "stop") return this.down();
    const { kept } = await this.call("rm", { keep_unsaved: true });
    if (typeof kept === "string") warn(kept);
  }

  async ps({ usage, ...rest }: Abortable & { usage?: boolean } = {}): Promise<SessionInfo> {
    return ((await this.call("ps", { usage }, rest)).sessions as [SessionInfo])[0];
  }

  /** The journal. With `fromEnd`, only what happens after the iteration has begun. */
  async *events(
    options: Following & { fromEnd?: boolean | undefined } = {},
  ): AsyncGenerator<JournalEvent, void> {
    const { follow, fromEnd, ...rest } = options;
    let page = await this.call("events", { from_end: fromEnd, follow }, rest);
    while (true) {
      if (page.trimmed) warn(`some of ${this.name}'s events are no longer kept (limits.journal)`);
      const events = page.events as JournalEvent[];
      yield* events;
      if (page.stopped || !(follow || events.length > 0)) return;
      page = await this.call("events", { cursor: page.cursor, follow }, rest);
    }
  }

  /** What all agents printed, or one, or the life that last held `message`. */
  async *logs(
    options: Following & { agent?: string | undefined; message?: Named | undefined } = {},
  ): AsyncGenerator<Output, void> {
    const { agent, message, follow, ...rest } = options;
    const fields = { agent, message: message && idOf(message), follow };
    let page: Frame = {};
    while (true) {
      page = await this.call("logs", { ...fields, cursor: page.cursor }, rest);
      const output = page.output as Output[];
      yield* output;
      if (page.stopped || !(follow || output.length > 0)) return;
    }
  }

  /** Sets the limits given, of `agent` or else of the session, and gives every budget. */
  async budget(
    limits: {
      agent?: string;
      messages?: number;
      chain?: number;
      cpuMs?: number;
      tokens?: number;
    } = {},
  ): Promise<Frame[]> {
    const { cpuMs, ...others } = optionsOf(limits);
    return (await this.call("budget", { ...others, cpu_ms: cpuMs })).budgets as Frame[];
  }

  /**
   * Runs a command in an agent's sandbox: a string by `sh -c`, and a list as it is. The timeout and
   * the signal kill it.
   */
  async exec(
    agent: string,
    command: string | readonly string[],
    options: ExecOptions = {},
  ): Promise<Executed> {
    const { stdin = "", timeoutMs, signal, ...others } = optionsOf(options);
    refuseOthers(others);
    const argv = typeof command === "string" ? ["sh", "-c", command] : command;
    const left = timeLeft(until({ timeoutMs }).deadline);
    const fields = {
      agent,
      argv: argv.map((word) => Buffer.from(word)),
      kill_after_ms: left === undefined ? undefined : Math.max(1, left),
    };
    // A command ends with its connection, so one of its own ends it if this is aborted.
    const line = new Team(this.#broker, this.id, "leave");
    try {
      const { exec } = await line.call("exec", fields, { signal });
      // Not awaited, since the command may print before it reads on, or never read at all.
      void line.#feed(exec, Buffer.from(stdin)).catch(ignoring(BulkheadError));
      const [out, err]: [Buffer[], Buffer[]] = [[], []];
      while (true) {
        const piece = await line.call("exec_read", { exec }, { signal });
        out.push(piece.out as Buffer);
        err.push(piece.err as Buffer);
        if (piece.timed_out) {
          const words = `\`${argv.join(" ")}\` was killed after ${String(timeoutMs)} ms`;
          const printed = { stdout: Buffer.concat(out), stderr: Buffer.concat(err) };
          throw Object.assign(new TimedOutError(words), printed);
        }
        if (typeof piece.exit_code === "number") {
          const [stdout, stderr] = [Buffer.concat(out), Buffer.concat(err)];
          return { exitCode: piece.exit_code, stdout, stderr };
        }
      }
    } finally {
      await line.close();
    }
  }

  async #feed(exec: unknown, input: Buffer): Promise<void> {
    for (let at = 0, end = false; !end; at += PIECE) {
      end = at + PIECE >= input.length;
      await this.call("exec_write", { exec, data: input.subarray(at, at + PIECE), end });
    }
  }
}
