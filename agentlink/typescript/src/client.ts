import { Boards } from "./boards.js";
import type { Attach } from "./caller.js";
import { fromReply, optionsOf, RequestError, StoppedError, TimedOutError } from "./errors.js";
import { type Frame, idOf, type Named } from "./frames.js";
import {
  type Message,
  type Reply,
  type Stepped,
  toMessage,
  toReply,
  toStepped,
} from "./records.js";
import { type Handler, type ServeOptions, Server } from "./serving.js";
import type { Addressing, Step } from "./step.js";
import { type Abortable, until, type Waiting } from "./waiting.js";

const PIECE = 256 * 1024; // Of streamed output.

export interface SendOptions extends Addressing, Waiting {
  attach?: Attach | undefined;
}

export interface AskOptions extends SendOptions {
  /** If false, a failed reply is given instead of thrown. */
  check?: boolean | undefined;
}

export interface DetachOptions extends SendOptions {
  /** The reply also comes to `recv`. */
  mail?: boolean | undefined;
}

export interface RecvOptions extends Waiting {
  /** A sender, a queue or a topic. */
  from?: string | undefined;
}

export interface ReplyOptions extends Abortable {
  attach?: Attach | undefined;
  /** Marks the work as failed. */
  error?: string | undefined;
}

/** Every operation of an agent's, which the operator has too. Many may be in flight at once. */
export class Client extends Boards {
  /** Gives the message's id. The timeout bounds the wait for room in a full mailbox. */
  async send(to: string, body: unknown = "", options: SendOptions = {}): Promise<string> {
    return (await this.#post("send", { to, body }, options)).message as string;
  }

  /** Sends a request and waits. A reply that is not ok is thrown, as a RequestError. */
  async ask<T = unknown>(
    to: string,
    body: unknown = "",
    options: AskOptions = {},
  ): Promise<Reply<T>> {
    const { check = true, ...rest } = optionsOf(options);
    try {
      const reply = toReply<T>((await this.#post("ask", { to, body }, rest)).reply);
      if (!reply.ok) throw fromReply(reply);
      return reply;
    } catch (error) {
      if (!check && error instanceof RequestError && error.reply) return error.reply as Reply<T>;
      throw error;
    }
  }

  /** Gives a request's id, for `wait`. */
  async askDetached(to: string, body: unknown = "", options: DetachOptions = {}): Promise<string> {
    const { mail, ...rest } = optionsOf(options);
    return (await this.#post("ask", { to, body, detach: true, mail }, rest)).message as string;
  }

  async #post(op: string, fields: Frame, options: SendOptions): Promise<Frame> {
    const { attach, key, cause = this.usualCause(), template, ...waiting } = optionsOf(options);
    const artifacts = await this.stored(attach, waiting.signal);
    const all = { ...fields, artifacts, key, cause: cause ? idOf(cause) : undefined, template };
    const waitsForReply = op === "ask" && !fields.detach;
    return waitsForReply
      ? this.callWithNotices(op, all, until(waiting))
      : this.call(op, all, waiting);
  }

  /** The replies, failed ones too, in the order of the requests. */
  async wait<T = unknown>(requests: readonly string[], waiting?: Waiting): Promise<Reply<T>[]> {
    const replies = new Map<string, Reply<T>>();
    for await (const reply of this.#replies<T>(requests, undefined, waiting)) {
      replies.set(reply.id, reply);
    }
    return [requests].flat().flatMap((request) => replies.get(request) ?? []);
  }

  /** The replies, failed ones too, as they come. */
  asCompleted<T = unknown>(
    requests: readonly string[],
    waiting?: Waiting,
  ): AsyncGenerator<Reply<T>, void> {
    return this.#replies(requests, true, waiting);
  }

  async *#replies<T>(requests: readonly string[], any: true | undefined, waiting?: Waiting) {
    const end = until(waiting);
    const pending = new Set([requests].flat());
    while (pending.size > 0) {
      const fields = { messages: [...pending], any, cause: this.usualCause() };
      const answer = await this.callWithNotices("wait", fields, end);
      for (const reply of (answer.replies as Frame[]).map(toReply<T>)) {
        pending.delete(reply.id);
        yield reply;
      }
    }
  }

  /** What the request's holder streams, until the request ends. `wait` has the reply. */
  async *follow(request: string, waiting?: Waiting): AsyncGenerator<Uint8Array, void> {
    const end = until(waiting);
    for (let answer: Frame = { next: 0 }; !answer.ended;) {
      const fields = { message: request, after: answer.next, cause: this.usualCause() };
      answer = await this.callWithNotices("follow", fields, end);
      yield* answer.pieces as Uint8Array[];
    }
  }

  /**
   * The next message, which is held until it is settled or this client ends. With no mail in time,
   * it throws TimedOutError.
   */
  async recv<T = unknown>(options: RecvOptions = {}): Promise<Message<T>> {
    const { from, ...waiting } = optionsOf(options);
    const [message] = (await this.call("recv", { from }, waiting)).messages as Frame[];
    if (!message) throw new TimedOutError(`no message came in ${String(waiting.timeoutMs)} ms`);
    return toMessage(message);
  }

  /** One `recv` after another, until the session stops. The caller settles each message. */
  async *messages<T = unknown>(options?: RecvOptions): AsyncGenerator<Message<T>, void> {
    try {
      while (true) yield await this.recv<T>(options);
    } catch (error) {
      if (!(error instanceof StoppedError)) throw error;
    }
  }

  /** Answers a held request. */
  async reply(message: Named, body: unknown = "", options: ReplyOptions = {}): Promise<void> {
    const { attach, error, ...rest } = options;
    const artifacts = await this.stored(attach, rest.signal);
    await this.call("reply", { message: idOf(message), body, artifacts, error }, rest);
    this.channel.settled(idOf(message));
  }

  /** Marks held messages, other than requests, as done. */
  async ack(...messages: Named[]): Promise<void> {
    await this.call("ack", { messages: messages.map(idOf) });
    for (const message of messages) this.channel.settled(idOf(message));
  }

  /** Gives a held message back, to be tried again or to become a dead letter. */
  async nack(message: Named, error?: string): Promise<void> {
    await this.call("nack", { message: idOf(message), error });
    this.channel.settled(idOf(message));
  }

  /** Keeps a message held after this client ends, until the agent's life does. */
  async hold(message: Named): Promise<void> {
    await this.call("hold", { message: idOf(message) });
    this.channel.settled(idOf(message));
  }

  /** Waits until the message is no longer held, and says why, such as "cancelled". */
  async watchHold(message: Named, waiting?: Waiting): Promise<string> {
    return (await this.call("watch_hold", { message: idOf(message) }, waiting)).ended as string;
  }

  /** Passes output to whoever follows a held request. */
  async stream(request: Named, output: string | Uint8Array): Promise<void> {
    const bytes = Buffer.from(output);
    for (let at = 0; at < bytes.length; at += PIECE) {
      await this.call("stream", { message: idOf(request), data: bytes.subarray(at, at + PIECE) });
    }
  }

  /** Calls `handler` with each message, and settles the message with what it gives. */
  async serve<T = unknown>(handler: Handler<T>, options: ServeOptions = {}): Promise<void> {
    await new Server(this, this.channel, handler).run(optionsOf(options));
  }

  /** Settles, sends and writes boards together, or not at all. */
  async step(step: Step, waiting?: Waiting): Promise<Stepped> {
    const answer = await this.call("step", step.fields, waiting);
    for (const message of step.settles) this.channel.settled(message);
    return toStepped(answer);
  }
}
