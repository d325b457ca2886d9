// Between the wire's frames and the library's records.

import type { Attachment } from "./records.js";

/** A call or an answer, with the wire's keys. */
export type Frame = Record<string, unknown>;

/** A message in one of the operator's lists, with the keys that `bulkhead` prints with `--json`. */
export type Listed = Frame & { id: string };

/** A message, or its id. */
export type Named = string | { readonly id: string };

export function idOf(message: Named): string {
  return typeof message === "string" ? message : message.id;
}

type Decoder = (frame: unknown) => unknown;

/**
 * Makes a record of the keys in `rules`, camel-cased. `rules` has for each key of the wire's its
 * default, or its record's decoder, or for a list that in brackets.
 */
export function decode(frame: unknown, rules: Frame): unknown {
  const record: Frame = {};
  for (const [key, rule] of Object.entries(rules)) {
    let value = (frame as Frame)[key];
    if (Array.isArray(rule)) value = ((value ?? []) as unknown[]).map(rule[0] as Decoder);
    else if (typeof rule === "function") value = value ? (rule as Decoder)(value) : undefined;
    else if (value !== null || (key !== "body" && key !== "value")) value ??= rule;
    if (value !== undefined) {
      record[key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())] = value;
    }
  }
  return record;
}

/** For a record inside an answer, which also keeps the keys that a newer broker adds. */
export function decodeAll(frame: unknown, rules: Frame): unknown {
  const given = Object.keys(frame as Frame).map((key) => [key, undefined] as const);
  return decode(frame, { ...Object.fromEntries(given), ...rules });
}

/** Nothing for an empty list, since what is not set is not sent. */
export function fromAttachments(attachments: readonly Attachment[] = []): Frame[] | undefined {
  const frames = attachments.map(({ name, ref, executable }) => ({ name, ref, executable }));
  return frames.length > 0 ? frames : undefined;
}
