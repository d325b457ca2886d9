import type { Attach } from "./caller.js";
import { Calls } from "./calls.js";
import { Call } from "./channel.js";
import { BulkheadError, ignoring, optionsOf } from "./errors.js";
import type { Frame } from "./frames.js";
import { type Entry, toEntry } from "./records.js";
import type { Conditional } from "./step.js";
import { type Abortable, until, type Waiting } from "./waiting.js";

export interface BoardSetOptions extends Conditional, Abortable {
  attach?: Attach | undefined;
}

export interface BoardWatchOptions extends Waiting {
  /** A revision of the board. */
  after?: number | undefined;
}

export interface Lock extends AsyncDisposable {
  release(): Promise<void>;
}

/** A client's boards and locks. */
export class Boards extends Calls {
  async boardGet<T = unknown>(board: string, key: string): Promise<Entry<T> | undefined> {
    const { entry } = await this.call("board_get", { board, key });
    return entry ? toEntry(entry) : undefined;
  }

  /** Gives the key's new version. */
  async boardSet(
    board: string,
    key: string,
    value: unknown = "",
    options: BoardSetOptions = {},
  ): Promise<number> {
    const { attach, ifVersion, ...rest } = optionsOf(options);
    const artifacts = await this.stored(attach, rest.signal);
    const fields = { board, key, value, artifacts, if_version: ifVersion };
    return (await this.call("board_set", fields, rest)).version as number;
  }

  async boardDelete(
    board: string,
    key: string,
    options: Conditional & Abortable = {},
  ): Promise<void> {
    const { ifVersion, ...rest } = optionsOf(options);
    await this.call("board_set", { board, key, deleted: true, if_version: ifVersion }, rest);
  }

  async boardList<T = unknown>(board: string, prefix?: string): Promise<Entry<T>[]> {
    return (await this.#boardNow<T>(board, prefix)).entries;
  }

  /** With the revision of the first page, from which a watch misses nothing. */
  async #boardNow<T>(board: string, prefix: string | undefined, signal?: AbortSignal) {
    const entries: Entry<T>[] = [];
    let revision: number | undefined;
    while (true) {
      const after = entries.at(-1)?.key;
      const page = await this.call("board_list", { board, prefix, after }, { signal });
      revision ??= page.revision as number;
      for (const entry of page.entries as Frame[]) entries.push(toEntry(entry));
      if (!page.more) return { entries, revision };
    }
  }

  /** The current values and then every change; `after` a revision, only the changes. */
  async *boardWatch<T = unknown>(
    board: string,
    key?: string,
    options: BoardWatchOptions = {},
  ): AsyncGenerator<Entry<T>, void> {
    const { after: start, ...waiting } = optionsOf(options);
    let after = start;
    const end = until(waiting);
    const given = new Map<string, number>(); // A later page may be ahead of the first's revision.
    if (after === undefined) {
      const now = await this.#boardNow<T>(board, key, end.signal);
      after = now.revision;
      for (const entry of now.entries) {
        if (key !== undefined && key !== entry.key) continue;
        given.set(entry.key, entry.revision);
        yield entry;
      }
    }
    while (true) {
      const answer: Frame = await this.callUntil("board_watch", { board, key, after }, end);
      after = answer.revision as number;
      for (const change of (answer.entries as Frame[]).map(toEntry<T>)) {
        if (change.revision > (given.get(change.key) ?? 0)) yield change;
      }
    }
  }

  /** Waits for a lock. It excludes this client's other takers too. */
  async lock(board: string, key: string, waiting?: Waiting): Promise<Lock> {
    const { deadline, signal } = until(waiting);
    const taking = new Call("lock", { board, key, cause: this.usualCause() }, deadline);
    await this.finish(taking, signal);
    // If this is refused, the client or the session has ended, and the lock with it.
    const release = () => this.channel.release(taking).catch(ignoring(BulkheadError));
    return { release, [Symbol.asyncDispose]: release };
  }
}
