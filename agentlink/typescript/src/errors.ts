// A class for each of the wire's error codes.

import type { Frame } from "./frames.js";
import { type Entry, type Reply, type Stall, toEntry, toReply } from "./records.js";
import { version } from "./version.js";

/** Any refusal. One whose code has no class of its own is thrown as this. */
export class BulkheadError extends Error {
  override name = this.constructor.name;
  code = "failed";
}

export class InvalidError extends BulkheadError {
  override code = "invalid";
}

export class TooLargeError extends InvalidError {
  override code = "too_large";
}

export class UnsupportedError extends BulkheadError {
  override code = "unsupported";
}

export class DeniedError extends BulkheadError {
  override code = "denied";
}

export class TimedOutError extends BulkheadError {
  override code = "timeout";
  /** Nothing is cancelled: `wait` can still have the replies to these requests. */
  pending: readonly string[] = [];
  /** If a pause or a spent budget is why. */
  stall: Stall | undefined;
  /** What a command of `exec` had printed by then, like `stderr`. */
  stdout: Buffer = Buffer.alloc(0);
  stderr: Buffer = Buffer.alloc(0);
}

export class FullError extends BulkheadError {
  override code = "full";
}

export class NotHeldError extends BulkheadError {
  override code = "not_held";
}

export class ConflictError extends BulkheadError {
  override code = "conflict";
  current: Entry | undefined;
  /** The message that a reused key names. */
  first: string | undefined;
}

export class NotFoundError extends BulkheadError {
  override code = "not_found";
}

export class StoppedError extends BulkheadError {
  override code = "stopped";
}

export class StorageError extends BulkheadError {
  override code = "storage";
}

export class UnavailableError extends BulkheadError {
  override code = "unavailable";
}

/** The work failed, or the request ended without an answer. */
export class RequestError extends BulkheadError {
  /** Missing only if the message was never sent. */
  reply: Reply | undefined;
}

export class GoneError extends RequestError {
  override code = "gone";
}

export class DeadError extends RequestError {
  override code = "dead";
}

export class CancelledError extends RequestError {
  override code = "cancelled";
}

/** A person did not approve the request. */
export class RejectedError extends RequestError {
  override code = "rejected";
}

/** The wait closed a cycle of agents that each handle one message at a time. */
export class DeadlockError extends RequestError {
  override code = "deadlock";
}

export const KINDS = new Map<string, typeof BulkheadError>([
  ["failed", BulkheadError],
  ["invalid", InvalidError],
  ["too_large", TooLargeError],
  ["unsupported", UnsupportedError],
  ["denied", DeniedError],
  ["timeout", TimedOutError],
  ["full", FullError],
  ["not_held", NotHeldError],
  ["conflict", ConflictError],
  ["not_found", NotFoundError],
  ["stopped", StoppedError],
  ["storage", StorageError],
  ["unavailable", UnavailableError],
  ["gone", GoneError],
  ["dead", DeadError],
  ["cancelled", CancelledError],
  ["rejected", RejectedError],
  ["deadlock", DeadlockError],
]);

export interface Failure {
  code?: string;
  message?: string;
  request?: string;
  pending?: string[];
  current?: Frame;
  reply?: Frame;
  stall?: Stall;
}

export function fromWire(failure: Failure = {}): BulkheadError {
  const { code = "failed", message = "the broker gave no reason" } = failure;
  const error = new (KINDS.get(code) ?? BulkheadError)(message);
  error.code = code;
  if (error instanceof TimedOutError) {
    error.pending = failure.request ? [failure.request] : (failure.pending ?? []);
    error.stall = failure.stall;
  } else if (error instanceof ConflictError) {
    error.current = failure.current && toEntry(failure.current);
    error.first = failure.request;
  } else if (error instanceof RequestError && failure.reply) {
    error.reply = toReply(failure.reply);
  }
  return error;
}

export function fromReply(reply: Reply): RequestError {
  const error = new RequestError(`${reply.from} failed ${reply.id}: ${reply.error ?? reply.ended}`);
  error.reply = reply;
  return error;
}

/** Whether the broker refused an operation or a key because it has never heard of it. */
export function isMisfit(error: unknown): error is UnsupportedError {
  return error instanceof UnsupportedError && /unknown (op|field)/.test(error.message);
}

export function explainMisfit(error: Error, broker: string | undefined): UnsupportedError {
  const which = broker ? `the broker is version ${broker}` : "the broker may be older";
  return new UnsupportedError(
    `${error.message}\nThis TypeScript client is version ${version}, and ${which}. Install the ` +
      "client that came with the broker, or upgrade Bulkhead and run " +
      "`bulkhead shutdown --leave-running`.",
  );
}

/** For what is left of an object of options, since JavaScript lets a misspelt one through. */
export function refuseOthers(options: object): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined) {
      const hint = name === "timeout" ? "; a timeout is `timeoutMs`" : "";
      throw new InvalidError(`this call has no option \`${name}\`${hint}`);
    }
  }
}

/** Destructuring a number gives no keys, so `recv(500)` would wait for ever. */
export function optionsOf<T extends object>(options: T): T {
  if (typeof options !== "object") {
    throw new InvalidError(`options go in an object, and ${String(options)} is not one`);
  }
  return options;
}

/** A `catch` that lets all but one kind of error through. */
export function ignoring(kind: typeof BulkheadError): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof kind)) throw error;
    return undefined;
  };
}
