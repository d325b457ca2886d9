// An agent, several, or another node of the graph, in full.

import { activityOf } from "../activity.js";
import { box, el, h, submitting, useAction, useState, withValue } from "../dom.js";
import { agentOf, duration, number, size } from "../format.js";
import { dot, facts, problem, section } from "./parts.js";
import { BudgetBars } from "./usage.js";

/** @import { Team } from "../team.js" */
/** @import { AgentInfo } from "../types.js" */

const MOST_LISTED = 300;

/**
 * Opens a server that the agent runs, on an origin of its own.
 * @param {{team: Team, agent: string}} props
 */
function PortPreview({ team, agent }) {
  const [port, setPort] = useState("");
  const [url, setUrl] = useState("");
  const action = useAction();
  const make = async () => setUrl((await team.api.preview(agent, Number(port))).url);
  const onInput = withValue((value) => {
    setPort(value);
    setUrl("");
  });
  return section(
    "Preview its server",
    el(
      "form.row",
      { onSubmit: submitting(() => action.run(make)) },
      el("input", {
        type: "number",
        min: 1,
        max: 65535,
        required: true,
        placeholder: "Port",
        "aria-label": "Port",
        value: port,
        onInput,
      }),
      box("button", "Make a link"),
      url && el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, "Open"),
    ),
    problem(action.error),
  );
}

/** @param {{team: Team, agent: AgentInfo}} props */
function Instance({ team, agent }) {
  const action = useAction();
  const { name, state, cpu_seconds, memory, disk, net_in, net_out } = agent;
  const { mood, text } = activityOf(agent, team.journal);
  const verb = state === "paused" ? "resume" : "pause";
  const steer = () => action.run(() => team.api.steer(verb, name).then(() => team.hurry()));
  return [
    box(
      "div.state.headline",
      dot(mood),
      text,
      ["running", "paused"].includes(state) &&
        el("button.end", { onClick: steer }, verb === "pause" ? "Pause" : "Resume"),
    ),
    box(
      "div.row.wrapping",
      el("button", { onClick: () => team.choose({ tab: "Timeline", party: name }) }, "Messages"),
      ["Logs", "Terminal", "Files"].map((tab) =>
        el("button", { onClick: () => team.choose({ tab, agent: name }) }, tab),
      ),
    ),
    problem(action.error),
    facts({
      Mail: `${number(agent.mail)} queued, ${number(agent.held)} held`,
      Traffic: `${number(agent.sent)} sent, ${number(agent.received)} received`,
      CPU: cpu_seconds !== undefined && duration(cpu_seconds * 1000),
      Memory: memory !== undefined && size(memory),
      Disk: disk !== undefined && size(disk),
      Network: net_in + net_out > 0 && `${size(net_out)} out, ${size(net_in)} in`,
      Sandbox: agent.sandbox,
      Lives: agent.lives,
      "Last life": agent.ended,
    }),
  ];
}

/**
 * @param {Team} team
 * @param {AgentInfo[]} instances
 */
const drawInstances = (team, instances) =>
  box(
    "div.entries",
    instances.slice(0, MOST_LISTED).map((agent) => {
      const { mood, text } = activityOf(agent, team.journal);
      return el(
        "button.quiet.entry",
        { key: agent.name, onClick: () => team.inspect({ nodes: [agent.name] }) },
        dot(mood),
        box("span.name", agent.name),
        box("span.faint.value", text),
      );
    }),
    instances.length > MOST_LISTED && box("p.faint", "Usage finds the others by name."),
  );

/** @param {{team: Team, names: string[]}} props */
export function NodeDetails({ team, names }) {
  const name = agentOf(names[0] ?? "");
  const single = names.every((other) => agentOf(other) === name);
  const { nodes, links } = team.topology;
  const { kind = "operator", description } = nodes.find((node) => node.name === name) ?? {};
  const instances = team.instancesOf(names);
  const only = instances.length === 1 ? instances[0] : undefined;
  const mailbox = team.info?.mailboxes.find((one) => one.name === names[0]);
  const budget = team.info?.budgets?.find(({ agent }) => agent === name);
  /** @param {string[]} list */
  const some = (list) => list.slice(0, 20).join(", ") + (list.length > 20 ? ", …" : "");
  if (!single) return drawInstances(team, instances);
  return [
    description && box("p.faint", description),
    only
      ? h(Instance, { team, agent: only })
      : box(
          "div.row",
          el(
            "button",
            { onClick: () => team.choose({ tab: "Timeline", party: name }) },
            "Messages",
          ),
          kind === "board" &&
            el("button", { onClick: () => team.choose({ tab: "Boards", board: name }) }, "Keys"),
        ),
    facts({
      Kind: kind !== "agent" && kind,
      Mail: mailbox && !only && `${number(mailbox.mail)} queued, ${number(mailbox.held)} held`,
      "Links from": some(links.filter(({ to }) => to === name).map(({ from }) => from)),
      "Links to": some(links.filter(({ from }) => from === name).map(({ to }) => to)),
    }),
    budget && section("Budget", h(BudgetBars, { team, budget })),
    instances.length > 1 && section("Replicas", drawInstances(team, instances)),
    only?.state === "running" && h(PortPreview, { team, agent: only.name }),
  ];
}
