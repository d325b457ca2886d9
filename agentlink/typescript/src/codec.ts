// MessagePack, without the changes that the library makes to some values by default.

import { Decoder, Encoder } from "@msgpack/msgpack";

import { InvalidError } from "./errors.js";
import type { Frame } from "./frames.js";

const DEEPEST = 90; // More than the broker takes, and less than the encoder does.
const HALF_A_PAIR = /\p{Surrogate}/u;
const BYTE_ORDER_MARK = Buffer.from("\ufeff");

const text = (bytes: Uint8Array, at = 0, length = bytes.length) =>
  Buffer.from(bytes.buffer, bytes.byteOffset + at, length).toString();
const keyDecoder = { canBeCached: () => true, decode: text };

const encoder = new Encoder({ useBigInt64: true, ignoreUndefined: true });
const decoder = new Decoder({ useBigInt64: true });
const markedDecoder = new Decoder({ useBigInt64: true, keyDecoder });
const rawDecoder = new Decoder({ useBigInt64: true, keyDecoder, rawStrings: true });

/** A map's keys and values without its head, so that two maps can be joined. */
export interface Pairs {
  readonly count: number;
  readonly bytes: Uint8Array;
}

/** Leaves out keys that are undefined, which an older broker might not know. */
export function packPairs(fields: Frame): Pairs {
  const count = Object.values(fields).filter((value) => value !== undefined).length;
  return { count, bytes: encoder.encode(outward(fields, 0)).subarray(count < 16 ? 1 : 3) };
}

export function packFrame(head: Pairs, rest: Pairs): Uint8Array {
  const count = head.count + rest.count;
  return Buffer.concat([Uint8Array.of(0xde, count >> 8, count & 0xff), head.bytes, rest.bytes]);
}

export function unpackFrame(frame: Buffer): Frame {
  // The decoder drops a byte order mark from the start of a long string.
  return (
    frame.includes(BYTE_ORDER_MARK)
      ? inward(markedDecoder.decode(frame), rawDecoder.decode(frame))
      : inward(decoder.decode(frame), undefined)
  ) as Frame;
}

/** Makes safe integers numbers, in place. `raw` is the same value with bytes for its strings. */
function inward(value: unknown, raw: unknown): unknown {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  if (typeof value === "string") return raw instanceof Uint8Array ? text(raw) : value;
  if (typeof value === "object" && value !== null && !(value instanceof Uint8Array)) {
    const items = value as Frame;
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      items[key] = inward(items[key], (raw as Frame | undefined)?.[key]);
    }
  }
  return value;
}

/** A copy that the encoder will not change. It would make a Map empty, and 2**32 a float. */
function outward(value: unknown, depth: number): unknown {
  if (value === null || value === undefined || value instanceof Uint8Array) return value;
  switch (typeof value) {
    case "boolean":
      return value;
    case "number":
      return Number.isSafeInteger(value) && (value | 0) !== value ? BigInt(value) : value;
    case "bigint":
      if (value < -(2n ** 63n) || value >= 2n ** 64n) refuse("an integer of more than 64 bits");
      return value;
    case "string":
      return wellFormed(value);
  }
  if (depth > DEEPEST) refuse("a value that holds itself, or is nested too deeply");
  if (Array.isArray(value)) return value.map((item) => outward(item, depth + 1));
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") refuse(`a value of type ${kind}`);
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [wellFormed(key), outward(item, depth + 1)]),
  );
}

function wellFormed(value: string): string {
  if (HALF_A_PAIR.test(value)) refuse("a string with half of a surrogate pair");
  return value;
}

function refuse(what: string): never {
  throw new InvalidError(
    `cannot send ${what}; a body is made of null, booleans, numbers, 64-bit bigints, Unicode ` +
      "strings, Uint8Arrays, arrays and plain objects",
  );
}
