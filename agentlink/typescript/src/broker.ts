// Finding the broker, and having the `bulkhead` program start one when there is none.

import { existsSync } from "node:fs";
import { isAbsolute, join, resolve } from "node:path";

import { Channel } from "./channel.js";
import { InvalidError, UnavailableError } from "./errors.js";
import { checked, Program } from "./program.js";

// Otherwise a call that kills brokers would go on for ever.
const MOST_LAUNCHES_A_MINUTE = 10;

function home(): string {
  const { BULKHEAD_HOME, XDG_STATE_HOME = "", HOME } = process.env;
  if (BULKHEAD_HOME) return resolve(BULKHEAD_HOME);
  if (isAbsolute(XDG_STATE_HOME)) return join(XDG_STATE_HOME, "bulkhead");
  if (HOME) return resolve(HOME, ".local/state/bulkhead");
  throw new InvalidError("there is no folder for Bulkhead's state; set BULKHEAD_HOME or HOME");
}

/** The one that the environment names now, whatever becomes of that or the current folder. */
export class Broker {
  readonly #home = home();
  readonly program = new Program("bulkhead", { ...process.env, BULKHEAD_HOME: this.#home });
  #launches: number[] = [];

  channel(session: string): Channel {
    const path = join(this.#home, "control.sock");
    return new Channel({ path, session, revive: () => this.#launch() });
  }

  async #launch(): Promise<void> {
    const now = performance.now();
    this.#launches = [...this.#launches.filter((at) => now - at < 60_000), now];
    const tooMany = this.#launches.length > MOST_LAUNCHES_A_MINUTE;
    if (tooMany && !existsSync(join(this.#home, "sessions.live"))) {
      throw new UnavailableError(
        `the broker keeps ending before it answers; see ${this.#home}/broker.log`,
      );
    }
    checked(await this.program.run(["status"]));
  }
}
