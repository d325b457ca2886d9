// The latest of what agents printed, as plain lines.

import { detached, startOf, visible } from "./format.js";

/**
 * @typedef {object} Line
 * @property {number} serial
 * @property {number} at
 * @property {string} agent
 * @property {string} stream
 * @property {string} text
 */

const MOST_LINES = 50_000;
// A longer line goes on in the next.
const LONGEST_LINE = 400;
// Colours, movements of the cursor, and titles.
// eslint-disable-next-line no-control-regex
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|\r/g;

/** @param {Line} line */
export const plainText = (line) => visible(line.text.replace(ESCAPES, ""));

export class Output {
  /** @type {Line[]} */
  lines = [];
  /** Whether lines before the first were dropped. */
  incomplete = false;

  #serial = 0;
  /** @type {Map<string, Line>} The unfinished line of each agent's stream. */
  #open = new Map();
  /** @type {Map<string, TextDecoder>} */
  #decoders = new Map();

  /**
   * @param {{agent: string, stream: string, at: number}} piece
   * @param {Uint8Array} bytes Which may end in the middle of a character.
   */
  add({ agent, stream, at }, bytes) {
    const source = `${agent} ${stream}`;
    const decoder = this.#decoders.get(source) ?? new TextDecoder();
    if (this.#decoders.size < MOST_LINES) this.#decoders.set(source, decoder);
    for (let rest = decoder.decode(bytes, { stream: true }); rest;) {
      let line = this.#open.get(source);
      if (!line) {
        line = { serial: this.#serial++, at, agent, stream, text: "" };
        this.lines.push(line);
      }
      const room = LONGEST_LINE - line.text.length;
      const end = rest.slice(0, room + 1).indexOf("\n");
      const taken = end < 0 ? startOf(rest, room) : rest.slice(0, end);
      line.text = detached(line.text + taken);
      if (end < 0 && rest.length <= room) this.#open.set(source, line);
      else this.#open.delete(source);
      rest = rest.slice(end < 0 ? taken.length : end + 1);
    }
    if (this.lines.length > MOST_LINES) this.#dropOldest();
  }

  #dropOldest() {
    this.lines.splice(0, this.lines.length - MOST_LINES * 0.9);
    const first = this.lines[0]?.serial ?? 0;
    for (const [source, line] of this.#open) if (line.serial < first) this.#open.delete(source);
    this.incomplete = true;
  }
}
