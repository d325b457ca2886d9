// What each agent has used, and the budgets.

import { activityOf } from "../activity.js";
import { box, el, useAction, useState } from "../dom.js";
import { counted, duration, number, shortNumber, size } from "../format.js";
import { dot, problem, search, select, table } from "./parts.js";

/** @import { Team } from "../team.js" */
/** @import { AgentInfo, Budget, Usage as Amounts } from "../types.js" */

const MOST_ROWS = 500;

/** @type {[heading: string, of: (agent: AgentInfo) => number | undefined, as: (amount: number) => string][]} */
const COLUMNS = [
  ["Queued", (agent) => agent.mail, number],
  ["Sent", (agent) => agent.sent, number],
  ["Received", (agent) => agent.received, number],
  ["CPU", (agent) => agent.cpu_seconds, (seconds) => duration(seconds * 1000)],
  ["Memory", (agent) => agent.memory, size],
  ["Disk", (agent) => agent.disk, size],
  ["Network", (agent) => agent.net_in + agent.net_out, size],
  ["Lives", (agent) => agent.lives, number],
];

/** @type {[keyof Amounts, label: string, as: (amount: number) => string][]} */
const MEASURES = [
  ["messages", "messages", shortNumber],
  ["chain", "chain", shortNumber],
  ["cpu_ms", "CPU", duration],
  ["tokens", "tokens", shortNumber],
];

/** @param {{team: Team, budget: Budget}} props */
export function BudgetBars({ team, budget: { agent, used, limits } }) {
  const { busy, error, run } = useAction();
  const bars = MEASURES.map(([measure, name, as]) => {
    const [value = 0, max] = [used[measure], limits[measure]];
    if (max === undefined) return null;
    const label = `${agent ?? "session"}, ${name}`;
    const tone = value >= max ? "bad" : value >= 0.8 * max ? "warn" : "";
    const raised = 2 * Math.max(value, max);
    const onClick = () =>
      run(() => team.api.setBudget(agent, { [measure]: raised }).then(() => team.hurry()));
    return box(
      "div.budget",
      box("span", label),
      box("span.faint", `${as(value)} of ${as(max)}`),
      el("progress", { value, max, class: tone, "aria-label": label }),
      tone && el("button", { onClick, "aria-disabled": busy }, `Raise to ${as(raised)}`),
    );
  });
  return [bars, problem(error)];
}

/** @param {{team: Team}} props */
export function Usage({ team }) {
  const [order, setOrder] = useState("");
  const [words, setWords] = useState("");
  const agents = (team.info?.agents ?? []).filter(({ name }) => name.includes(words));
  const amountOf = COLUMNS.find(([heading]) => heading === order)?.[1];
  if (amountOf) agents.sort((a, b) => (amountOf(b) ?? 0) - (amountOf(a) ?? 0));
  const rows = agents.slice(0, MOST_ROWS).map((agent) => {
    const { mood, text } = activityOf(agent, team.journal);
    const onClick = () => team.inspect({ nodes: [agent.name] });
    return el(
      "tr",
      { key: agent.name },
      box("td", el("button.link", { onClick }, agent.name)),
      box("td.wide", el("span.state", { title: text }, dot(mood), box("span.name", text))),
      COLUMNS.map(([, of, as]) => {
        const amount = of(agent);
        return el(
          "td.number",
          { class: !amount && "faint" },
          amount === undefined ? "–" : as(amount),
        );
      }),
    );
  });
  /** @type {[string, string][]} */
  const orders = COLUMNS.map(([heading]) => [heading, `Most first: ${heading}`]);
  return [
    box(
      "div.toolbar",
      select("Order", [["", "As declared"], ...orders], order, setOrder),
      search("Filter by name", words, setWords),
      box(
        "span.note",
        rows.length < agents.length && `${rows.length} of `,
        counted(agents.length, "agent"),
      ),
    ),
    box(
      "div.listing",
      table(["Agent", "State", ...COLUMNS.map(([heading]) => `>${heading}`)], rows),
    ),
  ];
}
