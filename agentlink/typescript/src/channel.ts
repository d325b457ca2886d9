// Calls in flight over one connection. When that breaks, the channel reconnects and resends every
// unanswered call, and the broker does none of them twice.
//
// Each call in flight is made by a *lane*, which is one `client` on the wire. So `bye` withdraws
// exactly that call, and gives back whatever it may have just won; and a call that waits for days
// does not hold back the `done` mark of the others.

import { randomBytes } from "node:crypto";

import { packFrame, packPairs, type Pairs, unpackFrame } from "./codec.js";
import { Connection } from "./connection.js";
import {
  BulkheadError,
  type Failure,
  fromWire,
  TimedOutError,
  UnavailableError,
} from "./errors.js";
import type { Frame } from "./frames.js";
import type { Stall } from "./records.js";
import { timeLeft } from "./waiting.js";

const LONGEST_PAUSE_MS = 100; // Between attempts to connect.
const FAREWELL_MS = 2000; // How long closing waits for the broker to take back holds and locks.

export class Call {
  readonly pairs: Pairs;
  id = 0;
  lane = "";
  written = false;
  /** Set while somebody waits for the outcome. */
  waiter: { resolve(answer: Frame): void; reject(reason: unknown): void } | undefined;

  /** Packs the fields now, so that a resend is the same whatever becomes of them. */
  constructor(
    readonly op: string,
    fields: Frame = {},
    readonly deadline = Infinity,
  ) {
    this.pairs = packPairs(fields);
  }
}

export interface Address {
  readonly path: string;
  /** On the control socket, the session whose operator this is. */
  readonly session?: string;
  /** Called when nobody listens. If it throws, the calls fail. */
  readonly revive?: () => Promise<void>;
}

export class Channel {
  readonly #unanswered = new Map<number, Call>();
  readonly #lanes = new Set<string>();
  readonly #free: string[] = [];
  readonly #holders = new Map<string, string>(); // The lane of each held message.
  readonly #stalls = new Map<string, number>(); // The call for which each was warned of.
  #lastId = 0;
  #connection: Connection | undefined;
  #running: Promise<void> | undefined;
  #pause: NodeJS.Timeout | undefined;
  #closing: Promise<void> | undefined;

  constructor(readonly address: Address) {}

  /** Gives the answer. `signal` withdraws the call. */
  async make(call: Call, signal?: AbortSignal): Promise<Frame> {
    signal?.throwIfAborted();
    if (this.#closing) throw new UnavailableError("this client is closed");
    const withdraw = () => this.#abandon(call, signal?.reason);
    signal?.addEventListener("abort", withdraw);
    try {
      return await new Promise((resolve, reject) => {
        call.waiter = { resolve, reject };
        call.lane ||= this.#free.pop() ?? randomBytes(12).toString("hex");
        this.#queue(call);
      });
    } catch (error) {
      if (error instanceof BulkheadError) Error.captureStackTrace(error); // To show the caller.
      throw error;
    } finally {
      signal?.removeEventListener("abort", withdraw);
    }
  }

  /** Gives up the lock that a call took. */
  async release(taken: Call): Promise<void> {
    if (this.#lanes.has(taken.lane)) await this.make(byeOf(taken.lane));
  }

  /** Frees the lane that received a message for other calls. */
  settled(message: string): void {
    const lane = this.#holders.get(message);
    this.#holders.delete(message);
    if (lane) this.#free.push(lane);
  }

  /** Returns a held message to its mailbox, as if its holder had ended. */
  giveBack(message: string): void {
    this.#endLane(this.#holders.get(message) ?? "");
    this.#holders.delete(message);
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#failAll(new UnavailableError("this client is closed"));
    for (const lane of this.#lanes) this.#endLane(lane);
    const hangUp = () => {
      this.#unanswered.clear();
      this.#connection?.close();
    };
    const farewell = setTimeout(hangUp, FAREWELL_MS);
    this.#pause?.ref();
    await this.#running;
    clearTimeout(farewell);
    hangUp();
  }

  #queue(call: Call): void {
    call.id = ++this.#lastId;
    if (call.op === "bye") this.#lanes.delete(call.lane);
    else this.#lanes.add(call.lane);
    this.#unanswered.set(call.id, call);
    this.#write(call);
    this.#pause?.ref();
    this.#running ??= this.#run();
  }

  #endLane(lane: string): void {
    if (this.#lanes.has(lane)) this.#queue(byeOf(lane));
  }

  #abandon(call: Call, reason: unknown): void {
    call.waiter?.reject(reason);
    call.waiter = undefined;
    // A `bye` is still sent, though nobody waits for it.
    if (call.op !== "bye" && this.#unanswered.delete(call.id)) this.#endLane(call.lane);
  }

  #failAll(reason: unknown): void {
    for (const call of [...this.#unanswered.values()]) this.#abandon(call, reason);
  }

  #isAwaited(): boolean {
    return [...this.#unanswered.values()].some((call) => call.waiter);
  }

  /** Runs for as long as a call is unanswered. */
  async #run(): Promise<void> {
    try {
      let pauseMs = 1;
      while (this.#unanswered.size > 0) {
        if (!this.#connection) await this.#connect();
        const frame = await this.#connection?.receive();
        if (frame) {
          if (this.#accept(unpackFrame(frame))) pauseMs = 1;
        } else {
          this.#connection = undefined;
          await this.#rest(pauseMs);
          pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS);
        }
      }
    } catch (cause) {
      this.#failAll(new UnavailableError(`the connection failed: ${String(cause)}`, { cause }));
      this.#unanswered.clear();
      this.#connection?.close();
    } finally {
      this.#running = undefined;
    }
  }

  async #connect(): Promise<void> {
    this.#connection = await Connection.open(this.address.path);
    if (this.#connection) {
      for (const call of this.#unanswered.values()) this.#write(call);
      if (this.#closing && this.#unanswered.size === 0) this.#connection.close();
      return;
    }
    if (this.#closing) this.#unanswered.clear();
    for (const call of [...this.#unanswered.values()]) {
      if (timeLeft(call.deadline) === 0) this.#abandon(call, timedOutWhileAway(call));
    }
    if (this.#isAwaited()) {
      await this.address.revive?.().catch((error: unknown) => this.#failAll(error));
    }
  }

  /** Calls that nobody waits for do not keep the program running. */
  async #rest(ms: number): Promise<void> {
    await new Promise((resolve) => {
      this.#pause = setTimeout(resolve, ms);
      if (!this.#closing && !this.#isAwaited()) this.#pause.unref();
    });
    this.#pause = undefined;
  }

  #write(call: Call): void {
    if (!this.#connection) return;
    const head = packPairs({
      id: call.id,
      op: call.op,
      client: call.lane,
      done: call.id - 1,
      session: this.address.session,
      timeout_ms: timeLeft(call.deadline),
    });
    call.written = true;
    this.#connection.send(packFrame(head, call.pairs));
  }

  /** Many calls that wait for one reason give one warning. */
  #warnOfStall(call: number, { message }: Stall): void {
    for (const [words, warned] of this.#stalls) {
      if (!this.#unanswered.has(warned)) this.#stalls.delete(words);
    }
    if (!this.#unanswered.has(call) || (this.#stalls.get(message) ?? call) !== call) return;
    this.#stalls.set(message, call);
    process.emitWarning(`waiting: ${message}`, "StallWarning");
  }

  /** False for the frame with which the broker closes a connection, as it would the next. */
  #accept(answer: Frame): boolean {
    const error = answer.ok ? undefined : fromWire(answer.error as Failure | undefined);
    if (typeof answer.id !== "number") {
      if (error) this.#failAll(error);
      else if (answer.stall) this.#warnOfStall(answer.call as number, answer.stall as Stall);
      return false;
    }
    const call = this.#unanswered.get(answer.id);
    if (!call) return true;
    this.#unanswered.delete(call.id);
    const mail = call.op === "recv" && !error ? (answer.messages as { id: string }[]) : [];
    if (mail.length === 1 && mail[0]) {
      this.settled(mail[0].id); // An earlier attempt's lane may have lost it.
      this.#holders.set(mail[0].id, call.lane);
    }
    const holds = mail.length > 0 || (call.op === "lock" && !error);
    if (!holds && call.op !== "bye") this.#free.push(call.lane);
    if (error) call.waiter?.reject(error);
    else call.waiter?.resolve(answer);
    return true;
  }
}

function byeOf(lane: string): Call {
  return Object.assign(new Call("bye"), { lane });
}

function timedOutWhileAway(call: Call): TimedOutError {
  const effect = call.written
    ? "and it may have taken the call before it went; a `key` makes sending again safe"
    : "so nothing was done; try again";
  return new TimedOutError(`the broker was away when the time ran out, ${effect}`);
}
