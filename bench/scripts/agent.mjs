// Bulkhead's asker and echo on the TypeScript client: agent.mjs asker|echo.
// The loop is that of bench/messages/timed_loops.cc.

import { randomBytes } from "node:crypto";
import { Agent } from "bulkhead-agentlink";

const agent = new Agent();
const now = () => Number(process.hrtime.bigint());
const ask = async (request) => Buffer.from((await agent.ask("typescript_echo", request)).body);

function cpuTime() {
  const { user, system } = process.cpuUsage();
  return (user + system) * 1000;
}

const cpuTimeOfBothEnds = async () => Number(await ask(Buffer.alloc(0))) + cpuTime();

// A timer would be up to a millisecond late.
const never = new Int32Array(new SharedArrayBuffer(4));
const sleepUntil = (due) => Atomics.wait(never, 0, 0, Math.max(0, due - now()) / 1e6);

async function carryOut({ body: { count, size, rate } }) {
  const nanoseconds = [];
  const cpuBefore = await cpuTimeOfBothEnds();
  const began = now();
  for (let number = 1; number <= count; number++) {
    const payload = randomBytes(size);
    const due = rate ? began + Math.round((number * 1e9) / rate) : now();
    if (rate) sleepUntil(due);
    const reply = await ask(payload);
    nanoseconds.push(now() - due);
    if (!reply.equals(payload)) throw new Error("a reply differs from what was sent");
  }
  return { nanoseconds, cpu_ns: (await cpuTimeOfBothEnds()) - cpuBefore };
}

const echo = ({ body }) => (body.length > 0 ? body : Buffer.from(String(cpuTime())));

await agent.serve(process.argv[2] === "asker" ? carryOut : echo);
