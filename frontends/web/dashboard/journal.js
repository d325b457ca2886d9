// What the page remembers of a session's journal: a bounded list of short rows. A row says where
// its event is, so that the whole of it can be read again when somebody asks.

import { agentOf, bodyText, counted, duration, excerpt, size } from "./format.js";

/** @import { EventPage, JournalEvent } from "./types.js" */

/**
 * @typedef {object} Row
 * @property {number} serial Counts the rows, dropped ones too.
 * @property {number} page The cursor from which its event was read.
 * @property {number} index Its event's place in that page.
 * @property {number} at
 * @property {string} kind "message", "request", "reply", or the event's own name.
 * @property {string} from
 * @property {string} to
 * @property {string} text
 * @property {number} files
 * @property {"" | "faint" | "warn" | "bad"} tone
 * @property {string | undefined} id
 * @property {string | undefined} cause
 * @property {string} status Of a message: "queued", "held", "answered"...
 * @property {string} holder Who received it last.
 * @property {Row | undefined} end The reply to a message, or its failure.
 */

const MOST_ROWS = 250_000;
const MOST_COPIES = 50_000;
const MOST_NAMES = 20_000;
const MOST_CONVERSATION = 50;
const SETTLED = new Set(["replied", "cancelled", "failed", "dead"]);

/** @param {Row} row */
export const isMessage = (row) => ["message", "request", "reply"].includes(row.kind);

/** @param {Row} row */
export const isProblem = (row) => row.tone === "bad" || row.tone === "warn";

/**
 * What an event's row says, or nothing if it only changes another's status.
 * @param {JournalEvent} event
 * @returns {Partial<Row> | undefined}
 */
function describe(event) {
  const { agent = "", error = "", key = "", by = "", board = "", endpoint = "" } = event;
  const back = { from: event.to ?? "", to: event.address ?? "" };
  switch (event.event) {
    case "sent": {
      const kind = event.reply_to ? "reply" : event.request ? "request" : "message";
      const tone = error ? "bad" : "";
      return { kind, text: bodyText(event) || error, status: "queued", tone };
    }
    case "replied":
      return { kind: "reply", text: bodyText(event) || error, tone: event.ok ? "" : "bad" };
    case "delivered":
    case "acked":
      return undefined;
    case "returned":
      return { text: error, tone: "warn" };
    case "cancelled":
      return { ...back, text: error, tone: "warn" };
    case "failed":
    case "dead":
      return { ...back, text: error, tone: "bad" };
    case "denied":
    case "deadlock":
      return { text: error, tone: "bad" };
    case "board": {
      const value = bodyText({ body: event.value, body_base64: event.value_base64 });
      return { from: by, to: board, text: event.deleted ? `deleted ${key}` : `${key} = ${value}` };
    }
    case "lock": {
      const text = `${event.locked ? "locked" : "unlocked"} ${key}`;
      return { from: by, to: board, text, tone: "faint" };
    }
    case "started":
      return { from: agent, text: "started", tone: "faint" };
    case "ended":
      return { from: agent, text: event.how ?? "", tone: event.ok ? "faint" : "bad" };
    case "session":
      return { text: [event.state, event.why].filter(Boolean).join(": "), tone: "faint" };
    case "approval":
      if (event.state === "waiting") return undefined;
      if (event.state === "approved") return { text: "released", tone: "faint" };
      return { text: `rejected: ${event.reason ?? ""}`, tone: "warn" };
    case "warning":
      return { text: event.text ?? "", tone: "warn" };
    case "budget":
      return { from: agent, text: event.text ?? "", tone: event.state === "spent" ? "bad" : "" };
    case "connected":
      return { text: endpoint, tone: "faint" };
    case "disconnected": {
      const traffic = `${size(event.bytes_out ?? 0)} out, ${size(event.bytes_in ?? 0)} in`;
      const text = `${endpoint} after ${duration(event.duration_ms ?? 0)}: ${error || traffic}`;
      return { text, tone: error ? "warn" : "faint" };
    }
    case "unrecorded":
      return { text: `${counted(event.connections ?? 0, "connection")} left out`, tone: "warn" };
    default:
      return { text: JSON.stringify(event), tone: "faint" };
  }
}

/**
 * The status that an event gives to the message which it names.
 * @param {JournalEvent} event
 */
function statusAfter({ event, ok, state, ended }) {
  if (event === "approval") return state === "waiting" ? "approval" : "queued";
  if (event === "replied") return ok ? "answered" : "failed";
  if (event === "failed" && ended === "rejected") return "rejected";
  if (SETTLED.has(event)) return event;
  return { delivered: "held", returned: "queued", acked: "done" }[event];
}

export class Journal {
  /** @type {Row[]} */
  rows = [];
  /** @type {Row[]} The latest of what the operator said and was told. */
  conversation = [];
  /** @type {Map<string, {count: number, at: number}>} By "FROM TO", replicas taken together. */
  traffic = new Map();
  /** @type {Map<string, number>} Goes up when a board, the dead letters or the approvals change. */
  versions = new Map();
  /** Whether there were events before the first row. */
  incomplete = false;

  #cursor = 0;
  #serial = 0;
  /** @type {Map<string, Row>} The latest request, by "FROM TO". */
  #requests = new Map();
  /** @type {Map<string, Row>} */
  #messages = new Map();
  /** @type {Map<string, string>} The originals of topics' copies. */
  #originals = new Map();
  /** @type {Map<string, string>} So that rows share their strings. */
  #names = new Map();

  /**
   * The row of the message with that id, if it is still here.
   * @param {string | undefined} id
   */
  message(id = "") {
    return this.#messages.get(this.#originals.get(id) ?? id);
  }

  /**
   * @param {string} from
   * @param {string} to
   */
  latestRequest(from, to) {
    return this.#requests.get(`${from} ${to}`);
  }

  /**
   * The messages that were sent because of this one.
   * @param {Row} row
   * @param {number} most
   */
  effectsOf(row, most) {
    /** @type {Row[]} */
    const effects = [];
    if (this.message(row.id) !== row) return effects;
    const first = this.rows[0]?.serial ?? 0;
    for (let at = Math.max(0, row.serial - first); effects.length < most; at++) {
      const other = this.rows[at];
      if (!other) break;
      if (other.cause && this.message(other.cause) === row) effects.push(other);
    }
    return effects;
  }

  /** @param {EventPage} page */
  add({ events, cursor, trimmed }) {
    if (trimmed) this.incomplete = true;
    events.forEach((event, index) => {
      const description = describe(event);
      const row = description && this.#append(event, index, description);
      this.#advance(event, row);
      this.#count(event);
    });
    this.#cursor = cursor;
    if (this.#requests.size > MOST_NAMES) this.#requests.clear();
    if (this.rows.length > MOST_ROWS) this.#dropOldest(this.rows.length - MOST_ROWS * 0.9);
    if (this.#names.size > MOST_NAMES) this.#names.clear();
    if (this.#originals.size > MOST_COPIES) {
      this.#originals = new Map([...this.#originals].slice(-MOST_COPIES / 2));
    }
  }

  /**
   * @param {JournalEvent} event
   * @param {number} index
   * @param {Partial<Row>} description
   */
  #append(event, index, description) {
    /** @type {Row} */
    const row = {
      serial: this.#serial++,
      page: this.#cursor,
      index,
      at: event.at,
      kind: this.#shared(description.kind ?? event.event),
      from: this.#shared(description.from ?? event.from ?? ""),
      to: this.#shared(description.to ?? event.to ?? ""),
      text: excerpt(description.text ?? ""),
      files: event.artifacts?.length ?? 0,
      tone: description.tone ?? "",
      id: event.id,
      cause: event.reply_to ?? event.cause,
      status: description.status ?? "",
      holder: "",
      end: undefined,
    };
    this.rows.push(row);
    if (event.event === "sent" && event.id) this.#messages.set(event.id, row);
    if (row.kind === "request") this.#requests.set(`${row.from} ${row.to}`, row);
    if (isMessage(row) && (row.from === "operator" || row.to === "operator")) {
      if (this.conversation.push(row) > MOST_CONVERSATION) this.conversation.shift();
    }
    return row;
  }

  /**
   * @param {JournalEvent} event
   * @param {Row | undefined} row
   */
  #advance(event, row) {
    if (event.id && event.copy_of) this.#originals.set(event.id, event.copy_of);
    const status = statusAfter(event);
    const message = status && this.message(event.id);
    if (!message) return;
    message.status = status;
    if (event.event === "delivered") message.holder = this.#shared(event.to ?? "");
    if (SETTLED.has(event.event)) message.end = row;
  }

  /** @param {JournalEvent} event */
  #count(event) {
    const { from = "", to = "", by = "", board = "" } = event;
    if (event.event === "sent" || event.event === "connected") this.#flow(from, to, event.at);
    if (event.event === "board") this.#flow(by, board, event.at);
    if (event.event === "delivered") {
      // From a queue or a topic to its reader.
      const address = this.message(event.id)?.to;
      if (address && agentOf(address) !== agentOf(to)) this.#flow(address, to, event.at);
    }
    if (["board", "approval", "dead"].includes(event.event)) {
      const subject = event.event === "board" ? `board ${board}` : event.event;
      this.versions.set(subject, (this.versions.get(subject) ?? 0) + 1);
    }
  }

  /**
   * @param {string} from
   * @param {string} to
   * @param {number} at
   */
  #flow(from, to, at) {
    const key = `${agentOf(from)} ${agentOf(to)}`;
    this.traffic.set(key, { count: (this.traffic.get(key)?.count ?? 0) + 1, at });
  }

  /** @param {string} name */
  #shared(name) {
    const known = this.#names.get(name);
    if (known !== undefined) return known;
    const short = excerpt(name, 80);
    if (short === name) this.#names.set(name, name);
    return short;
  }

  /** @param {number} count */
  #dropOldest(count) {
    for (const row of this.rows.splice(0, count)) {
      if (row.id && this.#messages.get(row.id) === row) this.#messages.delete(row.id);
    }
    this.incomplete = true;
  }
}
