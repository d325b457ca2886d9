import { InvalidError, optionsOf, refuseOthers } from "./errors.js";
import { type Frame, fromAttachments, idOf, type Named } from "./frames.js";
import type { Attachment } from "./records.js";

interface Attached {
  /** What `put` gave, or a message brought. */
  attach?: Attachment | readonly Attachment[] | undefined;
}

export interface Addressing {
  /** A repeat sends nothing, and gives the first message's id or reply. */
  key?: string | undefined;
  /** The message that this one comes of. */
  cause?: Named | undefined;
  template?: string | undefined;
}

export interface Conditional {
  /** Version 0 means that the key must not exist. */
  ifVersion?: number | undefined;
}

export interface StepSendOptions extends Attached, Addressing {
  request?: boolean | undefined;
  mail?: boolean | undefined;
  /** Settles a held message. If that is a request, the receiver answers it. */
  forwards?: Named | undefined;
}

/** What `client.step` does together or not at all. */
export class Step {
  /** The keys of the wire's `step`. */
  readonly fields: Partial<Record<string, unknown[]>> = {};
  /** The ids of the messages that it settles. */
  readonly settles: string[] = [];

  ack(message: Named): this {
    (this.fields.ack ??= []).push(this.#settle(message));
    return this;
  }

  nack(message: Named, error?: string): this {
    return this.#add("nack", { message: this.#settle(message), error }, {});
  }

  reply(
    message: Named,
    body: unknown = "",
    { error, ...rest }: Attached & { error?: string | undefined } = {},
  ): this {
    return this.#add("reply", { message: this.#settle(message), body, error }, rest);
  }

  send(to: string, body: unknown = "", options: StepSendOptions = {}): this {
    const { key, cause, template, request, mail, forwards, ...rest } = options;
    const ids = { cause: cause && idOf(cause), forwards: forwards && this.#settle(forwards) };
    return this.#add("send", { to, body, key, template, request, mail, ...ids }, rest);
  }

  boardSet(
    board: string,
    key: string,
    value: unknown = "",
    options: Attached & Conditional = {},
  ): this {
    const { ifVersion, ...rest } = optionsOf(options);
    return this.#add("board_set", { board, key, value, if_version: ifVersion }, rest);
  }

  boardDelete(board: string, key: string, options: Conditional = {}): this {
    const { ifVersion, ...rest } = optionsOf(options);
    return this.#add("board_set", { board, key, deleted: true, if_version: ifVersion }, rest);
  }

  #settle(message: Named): string {
    this.settles.push(idOf(message));
    return idOf(message);
  }

  #add(kind: string, fields: Frame, { attach = [], ...others }: Attached): this {
    refuseOthers(others);
    const stored = [attach].flat();
    if (stored.some((item) => typeof item !== "object")) {
      throw new InvalidError("a step attaches only what is stored; call `put` on a path first");
    }
    (this.fields[kind] ??= []).push({ ...fields, artifacts: fromAttachments(stored) });
    return this;
  }
}
