// Starting a session, or joining one. `bulkhead up` reads the topology, so the rules are its.

import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { fileURLToPath } from "node:url";

import { Broker } from "./broker.js";
import { BulkheadError, InvalidError, refuseOthers } from "./errors.js";
import { checked } from "./program.js";
import { type SessionInfo, Team, warn } from "./team.js";

/** A file's path or URL, YAML text, or an object with the same keys. */
export type Topology = string | URL | object;

export interface UpOptions {
  name?: string | undefined;
  params?: Readonly<Record<string, string | number | boolean>> | undefined;
  /** One that is not here comes from the environment. */
  secrets?: Readonly<Record<string, string>> | undefined;
  /** Replaces every agent's kind of sandbox. */
  sandbox?: string | undefined;
  keep?: boolean | undefined;
  /** The session is removed, with all its work, when this process ends. */
  tied?: boolean | undefined;
}

/**
 * Starts a session; or with no topology, resumes the one named. Closing the team stops it. It is
 * also removed, unless it has a `name`, `keep` or unsaved work.
 */
export async function up(topology: Topology | undefined, options: UpOptions = {}): Promise<Team> {
  const { name, params = {}, secrets, sandbox, keep, tied, ...others } = options;
  refuseOthers(others);
  if (topology === undefined && secrets) {
    throw new InvalidError("new secrets need the topology too; a resumed session keeps its own");
  }
  if (tied && keep) throw new InvalidError("a session that is `tied` cannot have `keep`");
  const words = ["up", "--json"];
  if (tied) words.push(`--tied-to=${String(process.pid)}`);
  if (name !== undefined) words.push(`--name=${name}`);
  if (sandbox !== undefined) words.push(`--sandbox=${sandbox}`);
  for (const [key, value] of Object.entries(params)) words.push(`--param=${key}=${String(value)}`);
  const { file, stdin = "" } = topology === undefined ? {} : sourceOf(topology);
  if (file !== undefined) words.push("--", file);

  const broker = new Broker();
  // Secrets go in the environment, which unlike arguments no other user can read.
  const printed = await broker.program.run(words, { stdin, env: secrets });
  for (const [, warning = ""] of printed.err.matchAll(/^warning: (.*)/gm)) warn(warning);
  if (!printed.ok && printed.out && name === undefined) {
    // An agent could not start, and nobody has a name by which to stop the others.
    const failed = JSON.parse(printed.out) as SessionInfo;
    await broker.program.run([keep ? "down" : "rm", failed.id]);
    throw new BulkheadError(printed.err.split(`\nsession ${failed.name} is `)[0]?.trim());
  }
  checked(printed);
  const { id } = JSON.parse(printed.out) as SessionInfo;
  return new Team(broker, id, keep || name !== undefined ? "stop" : "remove");
}

/** The operator of the session with that name or id. Closing the team leaves the session be. */
export async function connect(name: string): Promise<Team> {
  const broker = new Broker();
  const byName = new Team(broker, name, "leave");
  try {
    return new Team(broker, (await byName.call("identify")).session_id as string, "leave");
  } finally {
    await byName.close();
  }
}

/** The FILE of `bulkhead up`, and its stdin. */
function sourceOf(topology: Topology): { file?: string; stdin?: string } {
  if (topology instanceof URL) return { file: fileURLToPath(topology) };
  if (typeof topology === "string") {
    if (/\n|: |^\s*\{/.test(topology) && !existsSync(topology)) {
      return { file: "-", stdin: topology };
    }
    return { file: isAbsolute(topology) ? topology : `./${topology}` };
  }
  try {
    return { file: "-", stdin: JSON.stringify(topology, undefined, 1) };
  } catch (cause) {
    throw new InvalidError(`a topology holds only JSON's values: ${String(cause)}`, { cause });
  }
}
