// One session as the page knows it, kept up to date, and what the reader has chosen in it.

import { ApiError, SessionApi } from "./api.js";
import { Signal, messageOf } from "./dom.js";
import { agentOf } from "./format.js";
import { Journal } from "./journal.js";
import { follow } from "./socket.js";

/** @import { Row } from "./journal.js" */
/** @import { EventPage, JournalEvent, NodeKind, SessionInfo, Topology } from "./types.js" */

/**
 * @typedef {object} Choices
 * @property {string} tab
 * @property {string} party To whose messages the timeline is narrowed.
 * @property {string} agent Whom the logs, the terminal and the files are about.
 * @property {string} board
 * @property {string} centre The node around which a large graph is drawn.
 * @property {string[] | undefined} nodes What the details are about, unless it is a row.
 * @property {Row | undefined} row
 */

const POLL_MS = 1000;
// Between an event and the poll that shows its effects.
const HURRY_MS = 250;

export class Team {
  /** Raised for `info`, `topology`, `failure` and `choices`. */
  changed = new Signal();
  journalGrew = new Signal();
  journal = new Journal();
  /** @type {SessionInfo | undefined} */
  info;
  /** @type {Topology} */
  topology = { nodes: [], links: [] };
  /** @type {{status: number, message: string} | undefined} Why the last poll failed. */
  failure;
  /** Why events do not arrive, while they do not. */
  journalFailure = "";
  /** @type {Choices} */
  choices = {
    tab: "Timeline",
    party: "",
    agent: "",
    board: "",
    centre: "",
    nodes: undefined,
    row: undefined,
  };

  #topologyIsStale = true;
  #timer = 0;
  #polling = false;
  #hurried = false;
  #watching = false;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.api = new SessionApi(name);
  }

  /** Goes on until the function that it returns is called. */
  watch() {
    this.#watching = true;
    void this.#poll();
    const unfollow = follow(
      this.api,
      "events",
      {},
      (/** @type {EventPage} */ page) => this.#take(page),
      (error) => {
        this.journalFailure = messageOf(error);
        this.journalGrew.raise();
      },
    );
    return () => {
      this.#watching = false;
      clearTimeout(this.#timer);
      unfollow();
    };
  }

  /** @param {Partial<Choices>} changes */
  choose(changes) {
    this.choices = { ...this.choices, ...changes };
    this.changed.raise();
    this.hurry();
  }

  /** @param {{nodes?: string[], row?: Row}} subject Nothing, for the overview. */
  inspect({ nodes, row }) {
    const only = nodes?.length === 1 && nodes[0] !== "operator" ? nodes[0] : undefined;
    this.choose({ nodes, row, centre: only ? agentOf(only) : this.choices.centre });
  }

  /** Brings the next poll forward. */
  hurry() {
    if (this.#hurried) return;
    this.#hurried = true;
    if (!this.#polling) this.#schedule();
  }

  /** @param {NodeKind[]} kinds */
  namesOf(...kinds) {
    return this.topology.nodes.filter(({ kind }) => kinds.includes(kind)).map(({ name }) => name);
  }

  /** @param {string[]} names Of agents or of instances. */
  instancesOf(names) {
    const wanted = new Set(names);
    const agents = this.info?.agents ?? [];
    return agents.filter(({ name }) => wanted.has(name) || wanted.has(agentOf(name)));
  }

  /**
   * The whole event of a row.
   * @param {Row} row
   * @returns {Promise<JournalEvent>}
   */
  async eventOf(row) {
    const event = (await this.api.events(row.page)).events[row.index];
    if (event?.at === row.at && event.id === row.id) return event;
    throw new Error("The journal has been trimmed, and only the start of this is left.");
  }

  /** @param {EventPage} page */
  #take(page) {
    this.journalFailure = "";
    this.journal.add(page);
    if (page.events.some(({ event }) => event === "session")) this.#topologyIsStale = true;
    this.journalGrew.raise();
    if (page.events.length) this.hurry();
  }

  #schedule() {
    clearTimeout(this.#timer);
    if (!this.#watching) return;
    this.#timer = setTimeout(() => void this.#poll(), this.#hurried ? HURRY_MS : POLL_MS);
  }

  async #poll() {
    if (document.hidden && this.info) return this.#schedule();
    this.#polling = true;
    this.#hurried = false;
    try {
      // Measuring costs the broker something, so it is asked for only while it shows.
      const info = await this.api.info(
        this.choices.tab === "Usage" || this.choices.nodes?.length === 1,
      );
      // Another session has taken the name, and the cursor means nothing in its journal.
      if (this.info && info.id !== this.info.id) return location.reload();
      this.api.bind(info.id);
      if (this.#topologyIsStale) {
        this.#topologyIsStale = false;
        this.topology = await this.api.topology();
      }
      this.info = info;
      this.failure = undefined;
    } catch (error) {
      this.#topologyIsStale = true;
      this.failure = {
        status: error instanceof ApiError ? error.status : 0,
        message: messageOf(error),
      };
    }
    this.#polling = false;
    this.changed.raise();
    this.#schedule();
  }
}
