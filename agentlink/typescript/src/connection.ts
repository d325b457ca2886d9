import { closeSync, openSync } from "node:fs";
import { basename, dirname } from "node:path";

import { Dealer } from "zeromq";

// A DEALER that reconnects by itself loses what was in flight and sends what was queued behind it.
// Turning that off makes libzmq drop the frames that it has received, so it is put off instead.
const NO_RECONNECT_MS = 24 * 60 * 60 * 1000;
const LONGEST_ADDRESS = 107;
const SILENCE_MS = 10;
const ENDS = new Set(["disconnect", "close", "connect:retry", "end"]);

/**
 * One ZeroMQ connection. It never reconnects or resends: that takes knowing what was answered.
 *
 * A read of a socket or of its events keeps Node running, and cannot be cancelled. So both are read
 * only during `receive`, and a program with no call in flight can exit without closing its client.
 */
export class Connection {
  readonly #dealer = new Dealer({
    linger: 0,
    reconnectInterval: NO_RECONNECT_MS,
    sendHighWaterMark: 0,
    receiveHighWaterMark: 0,
    sendTimeout: 0,
  });
  readonly #events = this.#dealer.events;
  #silence: NodeJS.Timeout | undefined; // Set during `receive`.
  #watching = false;
  #broken = false;

  /** Gives nothing if nobody listens. */
  static async open(path: string): Promise<Connection | undefined> {
    let folder: number | undefined;
    if (Buffer.byteLength(path) > LONGEST_ADDRESS) {
      try {
        folder = openSync(dirname(path), "r");
      } catch {
        return undefined;
      }
      path = `/proc/self/fd/${folder}/${basename(path)}`;
    }
    try {
      return await new Connection().#connect(path);
    } finally {
      if (folder !== undefined) closeSync(folder);
    }
  }

  async #connect(path: string): Promise<this | undefined> {
    this.#dealer.connect(`ipc://${path}`);
    if ((await this.#events.receive()).type === "connect") return this;
    this.close();
    return undefined;
  }

  /** Queues a frame, and never waits. */
  send(frame: Uint8Array): void {
    if (!this.#dealer.closed) this.#dealer.send(frame).catch(() => this.close());
  }

  /** Gives nothing once the connection has ended, and the frames before that have been given. */
  async receive(): Promise<Buffer | undefined> {
    if (this.#dealer.closed) return undefined;
    // A quick answer costs no look at the events.
    this.#silence = setTimeout(() => (this.#broken ? this.close() : this.#watch()), SILENCE_MS);
    try {
      return (await this.#dealer.receive())[0];
    } catch {
      this.close();
      return undefined;
    } finally {
      clearTimeout(this.#silence);
      this.#silence = undefined;
      if (this.#watching) this.#endWatch();
    }
  }

  close(): void {
    this.#dealer.close();
    this.#watch(); // libzmq blocks on an event that nobody reads.
  }

  #watch(): void {
    if (this.#watching) return;
    this.#watching = true;
    this.#readEvents().catch(() => this.#dealer.close());
  }

  async #readEvents(): Promise<void> {
    try {
      while (!this.#events.closed && (this.#dealer.closed || (this.#silence && !this.#broken))) {
        if (ENDS.has((await this.#events.receive()).type)) {
          this.#broken = true;
          this.#silence?.refresh();
        }
      }
    } finally {
      this.#watching = false;
    }
  }

  /** Only an event ends a read of events, and a bind that fails is one with no other effect. */
  #endWatch(): void {
    try {
      this.#dealer.bindSync("tcp://no-port");
    } catch {
      // As intended.
    }
  }
}
