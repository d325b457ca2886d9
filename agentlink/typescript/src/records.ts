// Generated from protocol/ by scripts/generate. Do not edit.

import { decode, decodeAll } from "./frames.js";

/** A stored file or folder. */
export interface Attachment {
  /** One path component, unique in its message. */
  readonly name: string;
  readonly ref: string;
  readonly size: number;
  readonly kind: "file" | "tree";
  readonly executable: boolean;
}

export function toAttachment(frame: unknown): Attachment {
  return decodeAll(frame, {
    name: "",
    ref: "",
    size: 0,
    kind: "file",
    executable: false,
  }) as Attachment;
}

/** A message, as its receiver gets it. */
export interface Message<T = unknown> {
  readonly id: string;
  readonly from: string;
  /** As the sender addressed it: an agent, a replica, a queue or a topic. */
  readonly to: string;
  readonly body: T;
  readonly artifacts: readonly Attachment[];
  readonly attempt: number;
  /** A request is settled by `reply`, and anything else by `ack`. */
  readonly request: boolean;
  readonly cause?: string;
  /** The hold must be renewed this often. */
  readonly leaseMs?: number;
  /** For a reply that comes as mail: the request. */
  readonly replyTo?: string;
  /** For a reply that comes as mail: why the request failed. */
  readonly error?: string;
  /** It only tells that `replyTo`, no request, was not approved. */
  readonly rejected?: boolean;
}

export function toMessage<T>(frame: unknown): Message<T> {
  return decodeAll(frame, {
    id: "m0-0",
    from: "",
    to: "",
    body: "",
    artifacts: [toAttachment],
    attempt: 1,
    request: false,
    cause: undefined,
    lease_ms: undefined,
    reply_to: undefined,
    error: undefined,
    rejected: undefined,
  }) as Message<T>;
}

/** The end of a request: its answer, or the broker's word that there will be none. */
export interface Reply<T = unknown> {
  /** The request's. */
  readonly id: string;
  /** Who answered, or else who last held the request or was meant to. */
  readonly from: string;
  readonly body: T;
  readonly artifacts: readonly Attachment[];
  readonly ok: boolean;
  readonly ended: string;
  readonly exitCode?: number;
  readonly signal?: number;
  /** Why it is not ok, in words. */
  readonly error?: string;
  readonly attempt: number;
  /** Of the last attempt. */
  readonly durationMs: number;
  /** The body repeats what `follow` gave. */
  readonly streamed?: boolean;
}

export function toReply<T>(frame: unknown): Reply<T> {
  return decodeAll(frame, {
    id: "m0-0",
    from: "",
    body: "",
    artifacts: [toAttachment],
    ok: true,
    ended: "answered",
    exit_code: undefined,
    signal: undefined,
    error: undefined,
    attempt: 0,
    duration_ms: 0,
    streamed: undefined,
  }) as Reply<T>;
}

/** What a step has done. */
export interface Stepped {
  /** An id for each `send`. */
  readonly messages: readonly string[];
  /** One for each `boardSet` and `boardDelete`. */
  readonly versions: readonly number[];
}

export function toStepped(frame: unknown): Stepped {
  return decode(frame, { messages: undefined, versions: undefined }) as Stepped;
}

/** Why a request makes no progress: a pause or a spent budget holds the work up. */
export interface Stall {
  readonly cause: "pause" | "budget";
  readonly message: string;
}

export function toStall(frame: unknown): Stall {
  return decodeAll(frame, { cause: "", message: "" }) as Stall;
}

/** Where a message is. */
export interface Status {
  readonly state: "queued" | "held" | "done" | "dead" | "pending";
  readonly to: string;
  readonly attempt: number;
  /** The last to hold it. */
  readonly holder?: string;
  readonly ended?: string;
  /** Why it failed, or why its last attempt did. */
  readonly reason?: string;
  readonly stall?: Stall;
}

export function toStatus(frame: unknown): Status {
  return decode(frame, {
    state: "queued",
    to: "",
    attempt: 0,
    holder: undefined,
    ended: undefined,
    reason: undefined,
    stall: toStall,
  }) as Status;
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

export function toEntry<T>(frame: unknown): Entry<T> {
  return decodeAll(frame, {
    key: "",
    value: "",
    artifacts: [toAttachment],
    version: 0,
    revision: 0,
    by: "",
    deleted: false,
  }) as Entry<T>;
}

/** What is at the other end of one of a client's links. */
export interface Peer {
  readonly name: string;
  /** agent, queue, topic, board, service or operator. */
  readonly kind: string;
  readonly description?: string;
  readonly replies: boolean;
  readonly artifacts: boolean;
  readonly maxSize?: number;
  /** Those that a message may choose from. */
  readonly templates?: readonly string[];
  /** A person releases each message. */
  readonly approve?: boolean;
}

export function toPeer(frame: unknown): Peer {
  return decodeAll(frame, {
    name: "",
    kind: "",
    description: undefined,
    replies: true,
    artifacts: true,
    max_size: undefined,
    templates: undefined,
    approve: undefined,
  }) as Peer;
}

/** Who a client is, and its links. */
export interface Identity {
  readonly name: string;
  readonly session: string;
  /** With the boards that it may write. */
  readonly sendTo: readonly Peer[];
  /** With the boards that it may read. */
  readonly hearFrom: readonly Peer[];
  readonly maxBody: number;
}

export function toIdentity(frame: unknown): Identity {
  return decode(frame, {
    name: "",
    session: "",
    send_to: [toPeer],
    hear_from: [toPeer],
    max_body: 0,
  }) as Identity;
}
