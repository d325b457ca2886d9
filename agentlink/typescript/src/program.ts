// Running `agentlink` or `bulkhead`, for the work that a client should not do a second way.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";

import { BulkheadError, KINDS, UnavailableError } from "./errors.js";
import type { Abortable } from "./waiting.js";

export type Environment = Readonly<Record<string, string | undefined>>;

export interface Printed {
  readonly ok: boolean;
  readonly out: string;
  readonly err: string;
}

interface RunOptions extends Abortable {
  stdin?: string;
  env?: Environment | undefined;
}

export class Program {
  readonly #name: string;
  readonly #env: Environment; // Private, so that printing a client shows no secret.

  constructor(name: string, env: Environment) {
    this.#name = name;
    this.#env = env;
  }

  async run(words: readonly string[], { stdin, env, signal }: RunOptions = {}): Promise<Printed> {
    signal?.throwIfAborted();
    const child = spawn(this.#name, words, { env: { ...this.#env, ...env }, signal });
    try {
      await once(child, "spawn");
      child.stdin.on("error", () => undefined).end(stdin); // It may exit without reading.
      const ended = once(child, "close");
      const [out, err] = await Promise.all([text(child.stdout), text(child.stderr), ended]);
      const killed = child.signalCode ? `${this.#name} was killed by ${child.signalCode}\n` : "";
      return { ok: child.exitCode === 0, out, err: err + killed };
    } catch (cause) {
      signal?.throwIfAborted();
      throw new UnavailableError(
        (cause as NodeJS.ErrnoException).code === "ENOENT"
          ? `the program \`${this.#name}\` is not on PATH; this package is only a client, so ` +
              "install Bulkhead, or add its bin folder to PATH"
          : `cannot run \`${this.#name}\`: ${String(cause)}`,
        { cause },
      );
    }
  }
}

/** Stdout, or else the error that stderr names. */
export function checked({ ok, out, err }: Printed): string {
  if (ok) return out;
  for (const line of err.matchAll(/^(\w+): /gm)) {
    const Kind = KINDS.get(line[1] ?? "");
    if (Kind) throw new Kind(err.slice(line.index + line[0].length).trim());
  }
  throw new BulkheadError(err.trim() || "the program failed, and did not say why");
}
