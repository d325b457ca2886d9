// The panel beside the graph: the chosen message or node, or else an overview.

import { activityOf, waitsOf } from "../activity.js";
import { box, el, h } from "../dom.js";
import { counted, duration, shortNumber } from "../format.js";
import { MessageDetails } from "./message.js";
import { NodeDetails } from "./node.js";
import { dot, iconButton, section } from "./parts.js";
import { BudgetBars } from "./usage.js";

/** @import { Row } from "../journal.js" */
/** @import { Team } from "../team.js" */
/** @import { AgentInfo } from "../types.js" */

const MOST_WAITS = 30;

/**
 * Why a wait goes on: where the request is, or what the one who is awaited is doing.
 * @param {Team} team
 * @param {string} on
 * @param {Row | undefined} request
 */
function reasonFor(team, on, request) {
  if (request?.status === "approval") return "the request needs approval";
  const held = request?.status === "held";
  const [awaited, ...others] = team.instancesOf([held ? request.holder : on]);
  if (!awaited || others.length) return request?.status === "queued" && "the request is queued";
  const { text } = activityOf(awaited, team.journal);
  return `${held && awaited.name !== on ? "held by " : ""}${awaited.name}: ${text}`;
}

/**
 * One line for each thing that is waited for, with all who wait for it.
 * @param {Team} team
 */
function drawWaits(team) {
  /** @type {Map<string, {on?: string, request?: Row, agents: Set<AgentInfo>}>} */
  const waits = new Map();
  for (const agent of team.info?.agents ?? []) {
    for (const { text, on, request } of waitsOf(agent, team.journal)) {
      if (!waits.has(text)) waits.set(text, { on, request, agents: new Set() });
      waits.get(text)?.agents.add(agent);
    }
  }
  if (!waits.size) return box("p.faint", "Nobody waits for anybody.");
  const items = [...waits].slice(0, MOST_WAITS).map(([text, { on = "", request, agents }]) => {
    const names = [...agents].map(({ name }) => name);
    const who = names.length > 2 ? counted(names.length, "agent") : names.join(" and ");
    const why = reasonFor(team, on, names.length > 1 ? undefined : request);
    return box(
      "li",
      dot("blocked"),
      box(
        "span",
        el("button.link", { onClick: () => team.inspect({ nodes: names }) }, who),
        names.length > 1 ? ` wait for ${text}` : ` waits for ${text}`,
        why && box("small", why),
      ),
    );
  });
  const rest = waits.size - items.length;
  return [
    box("ul.waits", items),
    rest > 0 && box("p.faint", `And ${rest} more; Usage lists every agent.`),
  ];
}

/** @param {{team: Team}} props */
function Overview({ team }) {
  const { agents = [], usage, budgets = [], approvals = 0 } = team.info ?? {};
  /** @type {(label: string, value: string) => import("../dom.js").Child} */
  const figure = (label, value) => box("div", box("dt", label), box("dd", value));
  const review = () => team.choose({ tab: "Approvals" });
  return [
    box(
      "dl.figures",
      figure("Agents", shortNumber(agents.length)),
      figure("Their messages", shortNumber(usage?.messages ?? 0)),
      // The session's CPU time is measured only while it has a budget.
      budgets.length > 0 && figure("CPU", duration(usage?.cpu_ms ?? 0)),
      figure("Tokens", shortNumber(usage?.tokens ?? 0)),
    ),
    approvals > 0 &&
      el(
        "button.call",
        { onClick: review },
        `${counted(approvals, "message")} to approve`,
        box("span.end", "Review"),
      ),
    section("Who waits for whom", drawWaits(team)),
    budgets.length > 0 &&
      section(
        "Budgets",
        budgets
          .slice(0, MOST_WAITS)
          .map((budget) => h(BudgetBars, { key: budget.agent, team, budget })),
      ),
  ];
}

/** @param {{team: Team}} props */
export function Details({ team }) {
  const { row, nodes } = team.choices;
  let title = "Overview";
  let view = h(Overview, { team });
  if (row) {
    title = `${row.kind.charAt(0).toUpperCase()}${row.kind.slice(1)} ${row.id ?? ""}`;
    view = h(MessageDetails, { key: row.serial, team, row });
  } else if (nodes) {
    title = nodes.length > 1 ? counted(nodes.length, "agent") : nodes.join();
    view = h(NodeDetails, { key: nodes.join(), team, names: nodes });
  }
  return el(
    "aside.details.card",
    { "aria-label": "Details" },
    box(
      "header",
      box("h2", title),
      (row ?? nodes) && iconButton("close", "Back to the overview", () => team.inspect({})),
    ),
    box("div.inside", view),
  );
}
