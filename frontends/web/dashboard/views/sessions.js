// The list of sessions, and the start of a new one.

import { stateOf } from "../activity.js";
import { ApiError, listSessions, listTopologies, startSession } from "../api.js";
import { box, el, submitting, useAction, useEffect, useLoaded, useState } from "../dom.js";
import { counted, dateAndTime, number } from "../format.js";
import { dot, empty, pill, problem, select, table, whenLoaded } from "./parts.js";
import { lockedOut, plainPage } from "./top_bar.js";

/** @import { SessionInfo } from "../types.js" */

const POLL_MS = 2000;

/** @param {SessionInfo} session */
function drawSession(session) {
  const { name, agents, approvals = 0, dead_letters, warnings = [], ended } = session;
  const { mood, text } = stateOf(session);
  return el(
    "tr",
    { key: name },
    box("td", el("a.strong", { href: `#/${name}` }, name)),
    box("td", el("span.state", { title: ended }, dot(mood), text)),
    box("td.number", number(agents.length)),
    box(
      "td.pills",
      approvals > 0 && pill(`${number(approvals)} to approve`, "warn"),
      warnings.length > 0 && pill(counted(warnings.length, "warning"), "warn"),
      dead_letters > 0 && pill(counted(dead_letters, "dead letter"), "bad"),
    ),
    box("td.faint", dateAndTime(session.created_at)),
  );
}

/** @returns {Promise<SessionInfo[] | "locked out">} */
async function loadSessions() {
  try {
    return (await listSessions()).sessions.sort((a, b) => b.created_at - a.created_at);
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) return "locked out";
    throw error;
  }
}

export function Sessions() {
  const [polls, setPolls] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setPolls((count) => count + 1), POLL_MS);
    return () => clearInterval(timer);
  }, []);
  const { value, error } = useLoaded(loadSessions, "sessions", polls);
  const names = useLoaded(listTopologies, "topologies").value?.topologies.map(({ name }) => name);
  const [picked, pick] = useState("");
  const action = useAction();
  if (value === "locked out") return lockedOut();

  const topology = picked || (names?.[0] ?? "");
  const start = async () => {
    location.hash = `#/${(await startSession(topology)).session.name}`;
  };
  const starter = el(
    "form.row",
    { onSubmit: submitting(() => action.run(start)) },
    select("Topology", names ?? [], topology, pick),
    el("button.primary", { "aria-disabled": action.busy }, action.busy ? "Starting…" : "Start"),
  );
  const list = whenLoaded({ value, error }, (sessions) =>
    sessions.length
      ? table(
          ["Session", "State", ">Agents", "Needs attention", "Started"],
          sessions.map(drawSession),
        )
      : empty(
          "agent",
          "No sessions yet",
          "Start one with ",
          box("code", "bulkhead up FILE"),
          ", and it appears here.",
        ),
  );
  return plainPage([
    box("div.heading", box("h1", "Sessions"), topology && starter),
    problem(action.error),
    box("div.card.listing", list),
  ]);
}
