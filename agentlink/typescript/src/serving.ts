// Serving a function: the rules are those of `agentlink serve`.

import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { type Attach, beingServed, storeAll } from "./caller.js";
import type { Channel } from "./channel.js";
import type { Client } from "./client.js";
import { ignoring, InvalidError, NotHeldError, refuseOthers } from "./errors.js";
import { StoppedError, StorageError } from "./errors.js";
import type { Frame } from "./frames.js";
import { type Message, toMessage } from "./records.js";
import { Step } from "./step.js";

const LONGEST_ERROR = 2000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const STORAGE_RETRY_MS = 1000;

/** Gives a body or an Answer. `signal` aborts if the message is cancelled or runs out of time. */
export type Handler<T = unknown> = (message: Message<T>, work: { signal: AbortSignal }) => unknown;

export interface ServeOptions {
  /** Sends each result on, in one step with settling its message. */
  to?: string | undefined;
  /** Takes mail from that sender, queue or topic only. */
  from?: string | undefined;
  /** How many messages to work on at once. */
  concurrency?: number | undefined;
  /** Stops taking mail. Serving then ends once the messages in hand are settled. */
  signal?: AbortSignal | undefined;
}

export interface AnswerOptions {
  attach?: Attach | undefined;
  /** Marks the work as failed. */
  error?: string | undefined;
}

/** What a handler gives when a body is not enough. */
export class Answer {
  readonly attach: Attach;
  readonly error: string | undefined;

  constructor(
    readonly body: unknown = "",
    { attach = [], error, ...others }: AnswerOptions = {},
  ) {
    refuseOthers(others);
    this.attach = attach;
    this.error = error;
  }
}

/** Thrown by a handler to have its message tried again, even if it is a request. */
export class RetryError extends Error {
  override name = "RetryError";
}

export class Server<T> {
  constructor(
    private readonly client: Client,
    private readonly channel: Channel,
    private readonly handler: Handler<T>,
  ) {}

  async run({ to, from, concurrency = 1, signal, ...others }: ServeOptions): Promise<void> {
    refuseOthers(others);
    if (typeof this.handler !== "function") throw new InvalidError("serve takes a function first");
    if (!Number.isInteger(concurrency) || concurrency < 1) {
      throw new InvalidError(`concurrency is how many messages at once, not ${concurrency}`);
    }
    if (signal?.aborted) return;
    const ending = new AbortController();
    setMaxListeners(0, ending.signal);
    const stop = () => ending.abort(new StoppedError("serving was stopped"));
    signal?.addEventListener("abort", stop);
    // With `from`, another `serve` of the same client may be taking the rest of the mail.
    const serial = concurrency === 1 && from === undefined ? true : undefined;
    const takeTurns = async () => {
      while (true) {
        const mail = await this.client.call("recv", { from, serial }, { signal: ending.signal });
        for (const frame of mail.messages as Frame[]) await this.#take(toMessage<T>(frame), to);
      }
    };
    const workers = Array.from({ length: concurrency }, takeTurns);
    await Promise.all(workers.map((worker) => worker.catch((why: unknown) => ending.abort(why))));
    signal?.removeEventListener("abort", stop);
    ignoring(StoppedError)(ending.signal.reason);
  }

  async #take(message: Message<T>, to: string | undefined): Promise<void> {
    const renew = () => void this.client.renew(message).catch(() => undefined);
    const { leaseMs } = message;
    const renewing = leaseMs && setInterval(renew, Math.min(leaseMs / 3, LONGEST_TIMER_MS));
    try {
      await beingServed.run(message, () => this.#workOn(message, to)).catch(ignoring(NotHeldError));
    } catch (error) {
      this.channel.giveBack(message.id);
      throw error;
    } finally {
      clearInterval(renewing);
    }
  }

  async #workOn(message: Message<T>, to: string | undefined): Promise<void> {
    if (message.rejected) {
      console.error(`${String(message.replyTo)}: ${String(message.error)}`);
      return this.client.ack(message);
    }
    const signal = this.#whileHeld(message);
    let answer: Answer;
    try {
      const result = await this.handler(message, { signal });
      answer = result instanceof Answer ? result : new Answer(result);
    } catch (failure) {
      if (failure instanceof RetryError) {
        return this.client.nack(message, brief(failure.message) || undefined);
      }
      if (!signal.aborted) console.error(failure);
      answer = new Answer("", { error: String(failure) });
    }
    if (signal.aborted) return; // By now the id may name another worker's attempt.
    try {
      await this.#deliver(message, answer, to);
    } catch (refusal) {
      if (refusal instanceof NotHeldError || refusal instanceof StoppedError) throw refusal;
      console.error(`the result for ${message.id} was refused: ${String(refusal)}`);
      const error = `its result was refused: ${String(refusal)}`;
      await this.#settle(message, new Answer("", { error }), to);
    }
  }

  /** The watch is answered once the message is settled, so it need never be withdrawn. */
  #whileHeld(message: Message): AbortSignal {
    const work = new AbortController();
    this.client.watchHold(message).then(
      (ended) => {
        if (ended === "answered") return;
        this.channel.settled(message.id);
        work.abort(new NotHeldError(`${message.id} has ended: ${ended}`));
      },
      () => undefined, // Settling will meet the same error.
    );
    return work.signal;
  }

  /** A result is kept until the broker's disk takes writes again. */
  async #deliver(message: Message, answer: Answer, to: string | undefined): Promise<void> {
    while (true) {
      try {
        await this.#settle(message, answer, to);
        return;
      } catch (error) {
        if (!(error instanceof StorageError)) throw error;
      }
      await sleep(STORAGE_RETRY_MS);
    }
  }

  async #settle(message: Message, answer: Answer, to: string | undefined): Promise<void> {
    const { client } = this;
    const error = answer.error === undefined ? undefined : brief(answer.error);
    if (error === undefined && to !== undefined) {
      const attach = await storeAll(client, answer.attach);
      await client.step(new Step().send(to, answer.body, { attach, forwards: message }));
    } else if (message.request) {
      await client.reply(message, answer.body, { attach: answer.attach, error });
    } else if (error === undefined) {
      await client.ack(message);
    } else {
      await client.nack(message, error);
    }
  }
}

/** Short, and Unicode whatever an error held. */
function brief(words: string): string {
  const characters = Array.from(words.slice(0, 2 * LONGEST_ERROR)).slice(0, LONGEST_ERROR);
  return Buffer.from(characters.join("")).toString();
}
