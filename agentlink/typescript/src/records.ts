// What the broker hands over. A body's type `T` is the caller's claim, and is not checked.

/** A call or an answer, with the wire's keys. */
export type Frame = Record<string, unknown>;

/** A stored file or folder. `{ ...attachment, name }` gives it another name. */
export interface Attachment {
  readonly name: string;
  readonly ref: string;
  readonly size: number;
  readonly kind: "file" | "tree";
  readonly executable: boolean;
}

export interface Message<T = unknown> {
  readonly id: string;
  readonly from: string;
  readonly to: string;
  readonly body: T;
  readonly artifacts: readonly Attachment[];
  readonly attempt: number;
  /** A request is settled by `reply`, and anything else by `ack`. */
  readonly request: boolean;
  readonly cause?: string;
  readonly leaseMs?: number;
  /** For a reply that came as mail, like `error`. */
  readonly replyTo?: string;
  readonly error?: string;
  /** It only tells that `replyTo` was not approved. */
  readonly rejected?: true;
}

/** The end of a request: its answer, or the broker's word that there will be none. */
export interface Reply<T = unknown> {
  /** The request's. */
  readonly id: string;
  readonly from: string;
  readonly body: T;
  readonly artifacts: readonly Attachment[];
  readonly ok: boolean;
  readonly ended: string;
  readonly error?: string;
  readonly exitCode?: number;
  readonly signal?: number;
  readonly attempt: number;
  readonly durationMs: number;
}

/** Why a request makes no progress: its reader is paused, or waits for an agent that is. */
export interface Stall {
  readonly cause: "budget" | "pause";
  readonly message: string;
}

export interface Status {
  readonly state: "pending" | "queued" | "held" | "done" | "dead";
  readonly to: string;
  readonly attempt: number;
  readonly holder?: string;
  readonly ended?: string;
  readonly reason?: string;
  readonly stall?: Stall;
}

/** A key of a board. */
export interface Entry<T = unknown> {
  readonly key: string;
  readonly value: T;
  readonly artifacts: readonly Attachment[];
  /** Counts the writes to the key. */
  readonly version: number;
  /** Counts the writes to the board. */
  readonly revision: number;
  readonly by: string;
  readonly deleted: boolean;
}

export interface Peer {
  readonly name: string;
  readonly kind: string;
  readonly description?: string;
  readonly replies: boolean;
  readonly artifacts: boolean;
  readonly maxSize?: number;
  /** A person releases each message. */
  readonly approve?: true;
  readonly templates?: readonly string[];
}

export interface Identity {
  readonly name: string;
  readonly session: string;
  readonly sendTo: readonly Peer[];
  readonly hearFrom: readonly Peer[];
  readonly maxBody: number;
}

/** A message, or its id. */
export type Named = string | { readonly id: string };

export function idOf(message: Named): string {
  return typeof message === "string" ? message : message.id;
}

/** With `defaults` for the keys that the wire may leave out. */
function camelCased(frame: unknown, defaults: Frame): Frame {
  const record = { ...defaults };
  for (const [key, value] of Object.entries(frame as Frame)) {
    if (value !== null || key === "body" || key === "value") {
      record[key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())] = value;
    }
  }
  return record;
}

function withArtifacts(frame: unknown, defaults: Frame): unknown {
  const record = camelCased(frame, { artifacts: [], ...defaults });
  return { ...record, artifacts: (record.artifacts as Frame[]).map(toAttachment) };
}

export function toAttachment(frame: unknown): Attachment {
  return camelCased(frame, { size: 0, kind: "file", executable: false }) as unknown as Attachment;
}

export function toMessage<T>(frame: unknown): Message<T> {
  return withArtifacts(frame, { body: "", attempt: 1, request: false }) as Message<T>;
}

export function toReply<T>(frame: unknown): Reply<T> {
  return withArtifacts(frame, { body: "", attempt: 0, durationMs: 0 }) as Reply<T>;
}

export function toEntry<T>(frame: unknown): Entry<T> {
  return withArtifacts(frame, { value: "", deleted: false }) as Entry<T>;
}

export function toStatus({ state, to, attempt = 0, holder, ended, reason, stall }: Frame): Status {
  return { state, to, attempt, holder, ended, reason, stall } as Status;
}

export function toIdentity(frame: Frame): Identity {
  const peers = (list: unknown = []) =>
    (list as Frame[]).map((peer) => camelCased(peer, { replies: true, artifacts: true }));
  const { name, session, max_body: maxBody } = frame;
  const [sendTo, hearFrom] = [peers(frame.send_to), peers(frame.hear_from)];
  return { name, session, sendTo, hearFrom, maxBody } as unknown as Identity;
}

/** Nothing for an empty list, since what is not set is not sent. */
export function fromAttachments(attachments: readonly Attachment[] = []): Frame[] | undefined {
  const frames = attachments.map(({ name, ref, executable }) => ({ name, ref, executable }));
  return frames.length > 0 ? frames : undefined;
}
