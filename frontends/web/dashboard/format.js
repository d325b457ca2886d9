// Numbers, times and bodies as short text.

/** @import { Content } from "./types.js" */

const grouped = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} count */
export const number = (count) => grouped.format(count);

/** @param {number} count */
export const shortNumber = (count) => compact.format(count);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 10 ? 1 : 0)} ${units[power] ?? ""}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  const text =
    minutes < 60
      ? `${minutes} min ${Math.floor(ms / 1000) % 60} s`
      : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return text.replace(/ 0 \w+$/, "");
}

/** @param {number} at */
export function timeOfDay(at) {
  const date = new Date(at);
  return `${date.toTimeString().slice(0, 8)}.${String(date.getMilliseconds()).padStart(3, "0")}`;
}

/** @param {number} at */
export const dateAndTime = (at) =>
  new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * A copy that shares no memory with its source. A mere slice would keep a whole body alive.
 * @param {string} text
 */
export const detached = (text) => /** @type {string} */ (JSON.parse(JSON.stringify(text)));

/**
 * Shows the characters that reorder or hide text, so that what a person reads is what was sent.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(
    /[^\P{Cc}\n\t\r]|[\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e01ef}]/gu,
    (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`,
  );

/**
 * @param {Content} content
 * @param {number} [indent] For a body that is not a string.
 */
export function bodyText({ body, body_base64 }, indent) {
  if (body_base64 !== undefined) {
    return `(${size(Math.floor((body_base64.replace(/=+$/, "").length * 3) / 4))} of binary)`;
  }
  if (body === undefined) return "";
  return typeof body === "string" ? body : JSON.stringify(body, null, indent);
}

/**
 * At most the first `most` code units, and never half of a surrogate pair.
 * @param {string} text
 * @param {number} most
 */
export const startOf = (text, most) =>
  text.slice(0, (text.codePointAt(most - 1) ?? 0) > 0xffff ? most - 1 : most);

/**
 * One line, of a bounded length.
 * @param {string} text
 */
export function excerpt(text, most = 140) {
  const line = visible(startOf(text, most)).replace(/\s+/g, " ").trim();
  return text.length > most ? detached(`${startOf(line, most)}…`) : line;
}

/**
 * The agent that an instance belongs to: "coder" for "coder.1".
 * @param {string} instance
 */
export const agentOf = (instance) => instance.split(".", 1)[0] ?? instance;
