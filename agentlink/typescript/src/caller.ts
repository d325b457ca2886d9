/// <reference lib="esnext.disposable" preserve="true" />

import { AsyncLocalStorage } from "node:async_hooks";
import { chmod, stat } from "node:fs/promises";
import { join } from "node:path";

import { Call, type Channel } from "./channel.js";
import {
  BulkheadError,
  explainMisfit,
  ignoring,
  isMisfit,
  refuseOthers,
  TooLargeError,
} from "./errors.js";
import { checked, type Program } from "./program.js";
import { type Frame, fromAttachments, type Listed } from "./frames.js";
import { type Attachment, type Message, toAttachment } from "./records.js";
import { type Abortable, until, type Until, type Waiting } from "./waiting.js";

const WARNING = "warning: ";
const MIB = 1 << 20;
const ENVELOPE = 256; // More than the keys that the channel adds to a call.

/** The message that is the cause of whatever its handler sends, or waits for. */
export const beingServed = new AsyncLocalStorage<Message>();

/** A path, something already stored, or a list of them. */
export type Attach = string | Attachment | readonly (string | Attachment)[];

export interface PutOptions extends Abortable {
  exclude?: string | readonly string[] | undefined;
  gitignore?: boolean | undefined;
}

export interface GetOptions extends Abortable {
  /** On the host, makes symlinks that could lead outside. By default each is a process warning. */
  unsafeSymlinks?: boolean | undefined;
}

/** The base of every client: making calls, and moving files. */
export class Caller implements AsyncDisposable {
  readonly #program: Program;

  protected constructor(
    protected readonly channel: Channel,
    program: Program,
  ) {
    this.#program = program;
  }

  /** Gives back held messages and locks. Calls that still wait reject with UnavailableError. */
  close(): Promise<void> {
    return this.channel.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Makes any call of the wire, and gives its answer. Both have the wire's keys. */
  async call(op: string, fields: Frame = {}, waiting?: Waiting): Promise<Frame> {
    return this.callUntil(op, fields, until(waiting));
  }

  /** Joins the lists under `key` of a call that takes the last id so far as `after`. */
  protected async allPages(op: string, key: string): Promise<Listed[]> {
    const items: Listed[] = [];
    while (true) {
      const page = (await this.call(op, { after: items.at(-1)?.id }))[key] as Listed[];
      if (page.length === 0) return items;
      items.push(...page);
    }
  }

  /** The message that is being served, if one is. */
  protected usualCause(): string | undefined {
    if (this.channel.address.session) return undefined;
    const cause = beingServed.getStore()?.id ?? process.env.AGENTLINK_MESSAGE;
    return cause === "" ? undefined : cause;
  }

  protected async callUntil(op: string, fields: Frame, end: Until): Promise<Frame> {
    return this.finish(new Call(op, fields, end.deadline), end.signal);
  }

  /** For a call that waits for an agent, so that the channel can warn of why that is paused. */
  protected async callWithNotices(op: string, fields: Frame, end: Until): Promise<Frame> {
    try {
      return await this.callUntil(op, { ...fields, notices: true }, end);
    } catch (error) {
      if (!isMisfit(error) || !error.message.startsWith('unknown field "notices"')) throw error;
    }
    // The user did not set that key, so a broker that lacks it must not fail the call.
    return this.callUntil(op, fields, end);
  }

  protected async finish(call: Call, signal: AbortSignal | undefined): Promise<Frame> {
    if (call.pairs.bytes.length + ENVELOPE > 2 * MIB) await this.#checkSize(call, signal);
    try {
      return await this.channel.make(call, signal);
    } catch (error) {
      throw isMisfit(error) ? explainMisfit(error, await this.#brokerVersion(call)) : error;
    }
  }

  /** A frame over the limit would end the connection, and with it every hold. */
  async #checkSize({ op, pairs }: Call, signal: AbortSignal | undefined): Promise<void> {
    const most = (await this.call("whoami", {}, { signal })).max_body as number;
    if (pairs.bytes.length + ENVELOPE > Math.max(most, MIB) + MIB) {
      throw new TooLargeError(
        `this ${op} takes ${pairs.bytes.length} bytes, and a body holds ${most} (limits.body); ` +
          "attach it as a file instead",
      );
    }
  }

  /** Only the control socket tells the broker's version. */
  async #brokerVersion(refused: Call): Promise<string | undefined> {
    if (!this.channel.address.session || refused.op === "broker_status") return undefined;
    const status = await this.call("broker_status").catch(ignoring(BulkheadError));
    return status?.version as string | undefined;
  }

  async #run(command: string, words: string[], { signal, ...others }: Abortable): Promise<string> {
    refuseOthers(others);
    const { session } = this.channel.address;
    const all = [command, ...(session ? [session] : []), ...words];
    const printed = await this.#program.run(all, { signal });
    for (const line of printed.err.split("\n")) {
      if (line.startsWith(WARNING)) process.emitWarning(line.slice(WARNING.length));
    }
    return checked(printed);
  }

  /** Stores a file or folder. That shares it with nobody until it is attached. */
  async put(path: string, options: PutOptions = {}): Promise<Attachment> {
    const { exclude = [], gitignore, ...rest } = options;
    const words = [exclude].flat().map((glob) => `--exclude=${glob}`);
    if (gitignore) words.push("--gitignore");
    return toAttachment(JSON.parse(await this.#run("put", ["--json", ...words, "--", path], rest)));
  }

  /** Makes `path` a copy of an attachment, or of the artifact with that ref. */
  async get(artifact: Attachment | string, path: string, options: GetOptions = {}): Promise<void> {
    const isRef = typeof artifact === "string";
    const { unsafeSymlinks, ...rest } = options;
    const flags = unsafeSymlinks ? ["--unsafe-symlinks"] : [];
    await this.#run("get", [...flags, "--", isRef ? artifact : artifact.ref, path], rest);
    if (!isRef && artifact.executable && artifact.kind === "file") {
      const mode = (await stat(path)).mode & 0o777;
      await chmod(path, mode | ((mode & 0o444) >> 2));
    }
  }

  /** Saves all the attachments in a folder, under their sender's names, and gives the paths. */
  async fetch(
    source: { readonly artifacts: readonly Attachment[] },
    into = ".",
    options: GetOptions = {},
  ): Promise<string[]> {
    const paths = [];
    for (const attachment of source.artifacts) {
      const path = join(into, attachment.name);
      await this.get(attachment, path, options);
      paths.push(path);
    }
    return paths;
  }

  /** The wire's `artifacts`. */
  protected async stored(attach: Attach = [], signal?: AbortSignal): Promise<Frame[] | undefined> {
    return fromAttachments(await storeAll(this, attach, signal));
  }
}

export async function storeAll(
  caller: Caller,
  attach: Attach,
  signal?: AbortSignal,
): Promise<Attachment[]> {
  const attachments = [];
  for (const item of [attach].flat()) {
    attachments.push(typeof item === "string" ? await caller.put(item, { signal }) : item);
  }
  return attachments;
}
