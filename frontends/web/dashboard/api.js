// The HTTP API, called with the token of the link that opened the page.

/** @import { BoardEntry, EventPage, FileEntry, Letter, SessionInfo, Topology, TreeEntry } from "./types.js" */

/** @typedef {{ref: string} | {agent: string}} Source Of a file: an artifact, or a sandbox. */

const DOWNLOAD_MS = 15 * 60_000;

/** Moves the token out of the address, where history and screenshots would keep it. */
function takeToken() {
  const given = new URLSearchParams(location.search).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname + location.hash);
  }
  return sessionStorage.getItem("token") ?? "";
}

export const token = takeToken();

export class ApiError extends Error {
  /**
   * @param {number} status 0 if nothing answered.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function request(path, options) {
  const headers = new Headers(options?.headers);
  headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new ApiError(0, "bulkhead web does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const failure = /** @type {{error?: {message: string}}} */ (
    await response.json().catch(() => ({}))
  );
  throw new ApiError(response.status, failure.error?.message ?? response.statusText);
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
async function call(method, path, body) {
  const type = body instanceof Blob ? "application/octet-stream" : "application/json";
  const content = body && {
    headers: { "content-type": type },
    body: body instanceof Blob ? body : JSON.stringify(body),
  };
  const text = await (await request(path, { method, ...content })).text();
  return /** @type {T} */ (JSON.parse(text || "{}"));
}

/** @param {Record<string, string | number | boolean | undefined>} fields */
function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  const pairs = given.map(([name, value]) => `${name}=${encodeURIComponent(value ?? "")}`);
  return pairs.length ? `?${pairs.join("&")}` : "";
}

/** @returns {Promise<{sessions: SessionInfo[]}>} */
export const listSessions = () => call("GET", "/v1/sessions");

/** @returns {Promise<{topologies: {name: string}[]}>} */
export const listTopologies = () => call("GET", "/v1/topologies");

/**
 * @param {string} topology
 * @returns {Promise<{session: SessionInfo}>}
 */
export const startSession = (topology) => call("POST", "/v1/sessions", { topology });

/**
 * The start of a file, without fetching the rest.
 * @param {string} address
 * @param {number} most In bytes.
 */
export async function readStart(address, most) {
  const reader = (await request(address)).body?.getReader();
  const pieces = [];
  let length = 0;
  while (reader && length <= most) {
    const { value } = await reader.read();
    if (!value) break;
    pieces.push(value);
    length += value.length;
  }
  await reader?.cancel();
  const bytes = new Uint8Array(await new Blob(pieces).slice(0, most).arrayBuffer());
  return { bytes, whole: length <= most };
}

export class SessionApi {
  /** @param {string} name */
  constructor(name) {
    this.path = this.pathByName = `/v1/sessions/${encodeURIComponent(name)}`;
  }

  /**
   * From now on, no action reaches a later session of the same name.
   * @param {string} id
   */
  bind(id) {
    this.path = `/v1/sessions/${encodeURIComponent(id)}`;
  }

  /** @type {(usage: boolean) => Promise<SessionInfo>} */
  info = (usage) => call("GET", this.pathByName + query({ usage }));

  /** @type {() => Promise<Topology>} */
  topology = () => call("GET", `${this.path}/graph`);

  /** @type {(cursor: number) => Promise<EventPage>} */
  events = (cursor) => call("GET", `${this.path}/events${query({ cursor })}`);

  /** @type {(verb: "pause" | "resume" | "stop", agent?: string) => Promise<unknown>} */
  steer = (verb, agent) => call("POST", `${this.path}/${verb}`, { agent });

  /** @type {() => Promise<unknown>} */
  remove = () => call("DELETE", this.path);

  /** @type {(verb: "send" | "ask", message: object) => Promise<unknown>} */
  post = (verb, message) => call("POST", `${this.path}/${verb}`, message);

  /** @type {(id: string) => Promise<unknown>} */
  cancel = (id) => call("POST", `${this.path}/messages/${id}/cancel`, {});

  /**
   * Replies to a request to the operator. It must be received first, and so must the mail that its
   * sender sent before it.
   * @param {{id?: string, from: string}} request
   * @param {object} content
   */
  async answer({ id = "", from }, content) {
    const path = `${this.path}/messages/${id}`;
    /** @type {() => Promise<{state: string}>} */
    const status = () => call("GET", path);
    /** @type {() => Promise<{messages: unknown[]}>} */
    const receive = () => call("POST", `${this.path}/recv`, { from });
    while ((await status()).state === "queued") if (!(await receive()).messages.length) break;
    await call("POST", `${path}/reply`, content);
  }

  /**
   * Has the browser save a file. It keeps the address, in its history and often with the file, so
   * that has a token of its own, which opens little else and soon expires.
   * @param {string} address
   * @param {string} name
   * @param {Source} source
   */
  async download(address, name, source) {
    const rights =
      "ref" in source ? { artifacts: [source.ref] } : { see: [source.agent], grants: ["files"] };
    /** @type {{token: string, tickets: Record<string, string>}} */
    const minted = await call("POST", `${this.path}/tokens`, { ...rights, ttl_ms: DOWNLOAD_MS });
    const url = new URL(address, location.href);
    url.searchParams.set("token", minted.token);
    for (const ticket of Object.values(minted.tickets)) url.searchParams.set("ticket", ticket);
    Object.assign(document.createElement("a"), { href: url.href, download: name }).click();
  }

  /** @type {(agent: string | undefined, limits: Record<string, number>) => Promise<unknown>} */
  setBudget = (agent, limits) => call("POST", `${this.path}/budget`, { agent, ...limits });

  /** @type {(file: Blob) => Promise<{ref: string}>} */
  upload = (file) => call("POST", `${this.path}/artifacts`, file);

  /** @type {(ref: string) => Promise<{entries: TreeEntry[]}>} */
  tree = (ref) => call("GET", `${this.path}/artifacts/${ref}/entries`);

  /** @type {(ref: string, name: string, path?: string) => string} `path` is in a tree. */
  artifactAddress = (ref, name, path) => `${this.path}/artifacts/${ref}${query({ name, path })}`;

  /** @type {(agent: string, path: string) => Promise<{entries: FileEntry[], more: boolean}>} */
  folder = (agent, path) => call("GET", `${this.path}/agents/${agent}/files${query({ path })}`);

  /** @type {(agent: string, path: string) => string} */
  fileAddress = (agent, path) => `${this.path}/agents/${agent}/file${query({ path })}`;

  /** @type {(agent: string, port: number) => Promise<{url: string}>} */
  preview = (agent, port) => call("POST", `${this.path}/agents/${agent}/previews`, { port });

  /** @type {(board: string, prefix?: string, after?: string) => Promise<{entries: BoardEntry[], more: boolean}>} */
  board = (board, prefix, after) =>
    call("GET", `${this.path}/boards/${board}${query({ prefix, after })}`);

  /** @type {(after?: string) => Promise<{letters: Letter[]}>} */
  deadLetters = (after) => call("GET", `${this.path}/dead${query({ after })}`);

  /** @type {(id: string) => Promise<unknown>} */
  retry = (id) => call("POST", `${this.path}/dead/${id}/retry`, {});

  /** @type {(id: string) => Promise<unknown>} */
  drop = (id) => call("DELETE", `${this.path}/dead/${id}`);

  /** @type {(after?: string) => Promise<{messages: Letter[]}>} */
  approvals = (after) => call("GET", `${this.path}/approvals${query({ after })}`);

  /** @type {(id: string) => Promise<unknown>} */
  approve = (id) => call("POST", `${this.path}/approvals/${id}/approve`, {});

  /** @type {(id: string, reason: string) => Promise<unknown>} */
  reject = (id, reason) => call("POST", `${this.path}/approvals/${id}/reject`, { reason });
}
