// Drives the TypeScript package.

import { createInterface } from "node:readline";

import { Agent, type Client, type Lock, Step } from "bulkhead-agentlink";
import { BulkheadError, ConflictError, RequestError, TimedOutError } from "bulkhead-agentlink";
import { connect } from "bulkhead-agentlink/host";

/** The keys of every call, of which each has a few. */
interface Call {
  op: string;
  to: string;
  from?: string;
  body?: unknown;
  attach?: string[];
  key: string;
  timeout_ms?: number;
  message: string;
  messages: string[];
  reason?: string;
  board: string;
  value: unknown;
  if_version?: number;
  prefix: string;
  after: number;
  ack?: string[];
  send?: Call[];
  board_set?: Call[];
  path: string;
  ref: string;
  instance: string;
}

const [session] = process.argv.slice(2);
const client: Client = session ? await connect(session) : new Agent();
const locks = new Map<string, Lock>();

async function make(call: Call): Promise<unknown> {
  const { to, body, attach, key, message, board, timeout_ms: timeoutMs } = call;
  switch (call.op) {
    case "whoami": {
      const me = await client.whoami();
      return { ...me, send_to: me.sendTo.map((peer) => peer.name) };
    }
    case "send":
      return { message: await client.send(to, body, { attach, key, timeoutMs }) };
    case "ask":
      return client.ask(to, body, { attach, key, timeoutMs });
    case "ask_detached":
      return { message: await client.askDetached(to, body, { attach, key, timeoutMs }) };
    case "wait":
      return { replies: await client.wait(call.messages, { timeoutMs }) };
    case "status":
    case "cancel":
    case "ack":
      return client[call.op](message);
    case "recv":
      return client.recv({ from: call.from, timeoutMs });
    case "reply":
      return client.reply(message, body, { attach, error: call.reason });
    case "nack":
      return client.nack(message, call.reason);
    case "board_set":
      return {
        version: await client.boardSet(board, key, call.value, { ifVersion: call.if_version }),
      };
    case "board_get":
      return (await client.boardGet(board, key)) ?? { key: null };
    case "board_delete":
      return client.boardDelete(board, key);
    case "board_list":
      return { entries: await client.boardList(board, call.prefix) };
    case "board_watch":
      return (await client.boardWatch(board, key, { after: call.after }).next()).value;
    case "lock":
      locks.set(`${board} ${key}`, await client.lock(board, key, { timeoutMs }));
      return {};
    case "unlock":
      return locks.get(`${board} ${key}`)?.release();
    case "step":
      return client.step(stepOf(call));
    case "put":
      return client.put(call.path);
    case "get":
      return client.get(call.ref, call.path);
    case "stop":
      return client.stop(call.instance);
  }
  throw new Error(`unknown op ${call.op}`);
}

function stepOf({ ack = [], send = [], board_set: writes = [] }: Call): Step {
  const step = new Step();
  for (const message of ack) step.ack(message);
  for (const { to, body } of send) step.send(to, body);
  for (const { board, key, value, if_version: ifVersion } of writes) {
    step.boardSet(board, key, value, { ifVersion });
  }
  return step;
}

async function outcomeOf(call: Call): Promise<object> {
  try {
    // The `error` of a failed reply is no refusal.
    return { ...((await make(call)) as object), error: undefined };
  } catch (error) {
    if (!(error instanceof BulkheadError)) throw error;
    if (error instanceof RequestError && error.reply) return { ...error.reply, error: undefined };
    if (error instanceof TimedOutError && call.op === "recv") return { id: null };
    return {
      error: error.code,
      text: error.message,
      pending: error instanceof TimedOutError ? error.pending : undefined,
      version: error instanceof ConflictError ? error.current?.version : undefined,
    };
  }
}

function fromJson(_: string, value: unknown): unknown {
  const hex = (value as { $bytes?: string } | null)?.$bytes;
  return hex === undefined ? value : Buffer.from(hex, "hex");
}

/** Looks at the holder, since a Buffer's `toJSON` has changed `value`. */
function toJson(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const item = this[key];
  return item instanceof Uint8Array ? { $bytes: Buffer.from(item).toString("hex") } : value;
}

for await (const line of createInterface(process.stdin)) {
  console.log(JSON.stringify(await outcomeOf(JSON.parse(line, fromJson) as Call), toJson));
}
await client.close();
