// A session's WebSocket: calls, and pages that follow from a cursor.

import { token } from "./api.js";

/** @import { SessionApi } from "./api.js" */

/** @typedef {{id: number, ok: boolean, more?: boolean, error?: {message: string}}} Answer */

const RETRY_MS = 1000;

export class Socket {
  #socket;
  #opened;
  #lastId = 0;
  /** @type {Map<number, (answer: Answer) => void>} */
  #calls = new Map();

  /** @param {SessionApi} api */
  constructor(api) {
    const origin = location.origin.replace(/^http/, "ws");
    this.#socket = new WebSocket(`${origin}${api.path}/socket?token=${encodeURIComponent(token)}`);
    this.#socket.onmessage = (/** @type {MessageEvent<string>} */ { data }) => {
      const answer = /** @type {Answer} */ (JSON.parse(data));
      this.#calls.get(answer.id)?.(answer);
    };
    this.#opened = new Promise((resolve) => {
      this.#socket.onopen = resolve;
      this.#socket.onclose = () => {
        resolve(undefined);
        for (const [id, answer] of this.#calls) answer({ id, ok: false });
      };
    });
  }

  /** The id of the latest call. */
  get lastId() {
    return this.#lastId;
  }

  /**
   * Gives the last answer. `onPage` gets every one.
   * @template T
   * @param {string} op
   * @param {object} fields
   * @param {(page: T) => void} [onPage]
   * @returns {Promise<T>}
   */
  async call(op, fields, onPage) {
    const id = ++this.#lastId;
    await this.#opened;
    return new Promise((resolve, reject) => {
      /** @param {Answer} answer */
      const take = (answer) => {
        if (!answer.more) this.#calls.delete(id);
        if (!answer.ok)
          return reject(new Error(answer.error?.message ?? "the connection was lost"));
        onPage?.(/** @type {T} */ (answer));
        if (!answer.more) resolve(/** @type {T} */ (answer));
      };
      if (this.#socket.readyState !== WebSocket.OPEN) return take({ id, ok: false });
      this.#calls.set(id, take);
      this.#socket.send(JSON.stringify({ id, op, ...fields }));
    });
  }

  close() {
    this.#socket.onmessage = null;
    this.#socket.close();
  }
}

/**
 * Passes on every page once, across lost connections and stops of the session, until the function
 * that it returns is called.
 * @template {{cursor: unknown}} T
 * @param {SessionApi} api
 * @param {"events" | "logs"} op
 * @param {object} fields
 * @param {(page: T) => void} onPage
 * @param {(error: unknown) => void} onFailure
 */
export function follow(api, op, fields, onPage, onFailure) {
  /** @type {unknown} */
  let cursor;
  let socket = new Socket(api);
  let timer = 0;
  let wanted = true;
  /** @param {T} page */
  const take = (page) => {
    cursor = page.cursor;
    onPage(page);
  };
  const attempt = async () => {
    try {
      await socket.call(op, { ...fields, cursor, follow: true }, take);
      timer = setTimeout(() => void attempt(), RETRY_MS);
    } catch (error) {
      if (!wanted) return;
      onFailure(error);
      socket.close();
      timer = setTimeout(() => {
        socket = new Socket(api);
        void attempt();
      }, RETRY_MS);
    }
  };
  void attempt();
  return () => {
    wanted = false;
    clearTimeout(timer);
    socket.close();
  };
}

/**
 * The API gives bytes as a string if they are UTF-8, and otherwise as base64.
 * @param {string | undefined} text
 * @param {string | undefined} base64
 */
export const bytesOf = (text, base64) =>
  base64 === undefined
    ? new TextEncoder().encode(text)
    : Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
