// What an agent is doing, and for whom it waits, from what `ps` says of it.

import { counted } from "./format.js";

/** @import { Journal, Row } from "./journal.js" */
/** @import { AgentInfo, SessionInfo } from "./types.js" */

/** From the one that most needs attention. They are also the classes that colour them. */
export const MOODS = ["failed", "paused", "blocked", "working", "ready", "resting"];

/**
 * What it waits for, other than mail from anyone, in words and by name.
 * @param {AgentInfo} agent
 * @param {Journal} journal
 * @returns {{text: string, on?: string, request?: Row}[]}
 */
export function waitsOf(agent, journal) {
  const waits = (agent.waits_for ?? "").split(", ").filter((text) => text && text !== "mail");
  return waits.map((text) => {
    const named = journal.message(/^the reply to (\S+)$/.exec(text)?.[1]);
    if (named) return { text: `a reply from ${named.to}`, on: named.to, request: named };
    const on = / (?:from|at|to|on) (\S+)$/.exec(text)?.[1];
    const asks = on && text.startsWith("a reply");
    return { text, on, request: asks ? journal.latestRequest(agent.name, on) : undefined };
  });
}

/**
 * @param {AgentInfo} agent
 * @param {Journal} journal
 * @returns {{mood: string, text: string}}
 */
export function activityOf(agent, journal) {
  const { state, ended, exit_code, held, waits_for } = agent;
  if (state === "running") {
    const waits = new Set(waitsOf(agent, journal).map(({ text }) => text));
    if (waits.size) return { mood: "blocked", text: `waits for ${[...waits].join(", ")}` };
    if (held) return { mood: "working", text: `works on ${counted(held, "message")}` };
    return waits_for ? { mood: "ready", text: "waits for mail" } : { mood: "working", text: state };
  }
  if (state === "exited")
    return { mood: exit_code === 0 ? "resting" : "failed", text: ended ?? state };
  if (state === "restarting") return { mood: "failed", text: `restarting: ${ended ?? ""}` };
  if (state === "paused") return { mood: "paused", text: state };
  return { mood: state === "starting" ? "ready" : "resting", text: state };
}

/**
 * @param {SessionInfo} session
 * @returns {{mood: string, text: string}}
 */
export function stateOf({ state, ok, agents }) {
  if (state !== "running")
    return ok === false ? { mood: "failed", text: "failed" } : { mood: "resting", text: state };
  const living = agents.filter((agent) => !["exited", "stopped"].includes(agent.state));
  const paused = living.length > 0 && living.every((agent) => agent.state === "paused");
  return paused ? { mood: "paused", text: "paused" } : { mood: "working", text: state };
}
