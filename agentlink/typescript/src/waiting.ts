import { InvalidError, optionsOf, refuseOthers } from "./errors.js";

const FOR_EVER_MS = 1e11; // A longer timeout might not fit on the wire.

export interface Abortable {
  /** Withdraws the wait, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface Waiting extends Abortable {
  /** Without it, the call waits as long as it takes. */
  timeoutMs?: number | undefined;
}

/** What ends a wait, which may last for several calls. */
export interface Until {
  readonly deadline: number;
  readonly signal: AbortSignal | undefined;
}

export function until(waiting: Waiting = {}): Until {
  const { timeoutMs = Infinity, signal, ...others } = optionsOf(waiting);
  refuseOthers(others);
  if (typeof timeoutMs !== "number" || Number.isNaN(timeoutMs)) {
    throw new InvalidError(`timeoutMs is a number of milliseconds, not ${String(timeoutMs)}`);
  }
  return { deadline: timeoutMs > FOR_EVER_MS ? Infinity : performance.now() + timeoutMs, signal };
}

export function timeLeft(deadline: number): number | undefined {
  return deadline === Infinity ? undefined : Math.max(0, Math.ceil(deadline - performance.now()));
}
