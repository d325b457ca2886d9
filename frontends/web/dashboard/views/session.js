// The page of one session: the graph, the tabs below it, and the details beside them.

import { stateOf } from "../activity.js";
import { box, el, h, useAction, useEffect, useMemo, useRef, useSignal } from "../dom.js";
import { shortNumber } from "../format.js";
import { Graph } from "../graph/graph.js";
import { Team } from "../team.js";
import { Boards } from "./boards.js";
import { Details } from "./details.js";
import { Files } from "./files.js";
import { icon } from "./icons.js";
import { Approvals, DeadLetters } from "./letters.js";
import { Logs } from "./logs.js";
import { Operator } from "./operator.js";
import { dot, empty, pill } from "./parts.js";
import { Shell } from "./shell.js";
import { Timeline } from "./timeline.js";
import { lockedOut, plainPage, topBar } from "./top_bar.js";
import { Usage } from "./usage.js";

/** @import { SessionInfo } from "../types.js" */

const TABS = Object.entries({
  Timeline,
  Logs,
  Terminal: Shell,
  Files,
  Boards,
  Approvals,
  "Dead letters": DeadLetters,
  Usage,
});
// These stay, hidden, behind another tab: a shell goes on, and a list keeps its place.
const LASTING = ["Timeline", "Terminal"];

/** @param {{team: Team}} props */
function Tabs({ team }) {
  const { tab } = team.choices;
  const opened = useRef(new Set([tab])).current.add(tab);
  const { approvals = 0, dead_letters = 0 } = team.info ?? {};

  /** @param {KeyboardEvent & {currentTarget: Element}} event */
  const onKeyDown = ({ key, currentTarget, target }) => {
    const buttons = [...currentTarget.querySelectorAll("button")];
    const at = buttons.findIndex((button) => button === target);
    const to = { ArrowLeft: at - 1, ArrowRight: (at + 1) % buttons.length, Home: 0, End: -1 }[key];
    if (to === undefined) return;
    buttons.at(to)?.focus();
    buttons.at(to)?.click();
  };
  const buttons = TABS.map(([name]) =>
    el(
      "button.tab",
      {
        role: "tab",
        "aria-selected": name === tab,
        tabIndex: name === tab ? 0 : -1,
        onClick: () => team.choose({ tab: name }),
      },
      name,
      name === "Approvals" && approvals > 0 && pill(shortNumber(approvals), "warn"),
      name === "Dead letters" && dead_letters > 0 && pill(shortNumber(dead_letters), "bad"),
    ),
  );
  const panels = TABS.filter(
    ([name]) => name === tab || (LASTING.includes(name) && opened.has(name)),
  ).map(([name, view]) =>
    el(
      "div.panel",
      { key: name, role: "tabpanel", "aria-label": name, hidden: name !== tab },
      h(view, { team }),
    ),
  );
  return box(
    "section.tabs.card",
    el("div.tablist", { role: "tablist", onKeyDown }, buttons),
    panels,
  );
}

/**
 * @param {Team} team
 * @param {SessionInfo} info
 * @param {ReturnType<typeof useAction>} action
 */
function controlsOf(team, info, { run, busy }) {
  /** @type {(label: string, action: () => Promise<unknown>, question?: string) => import("../dom.js").Child} */
  const button = (label, action, question) => {
    const onClick = () => {
      if (!question || confirm(question)) run(() => action().then(() => team.hurry()));
    };
    return el("button", { onClick, "aria-disabled": busy }, label);
  };
  if (info.state === "stopped") {
    const remove = () => team.api.remove().then(() => (location.hash = "#/"));
    return button("Remove", remove, `Remove ${info.name}, with its messages, logs and files?`);
  }
  return [
    stateOf(info).mood === "paused"
      ? button("Resume", () => team.api.steer("resume"))
      : button("Pause", () => team.api.steer("pause")),
    button(
      "Stop",
      () => team.api.steer("stop"),
      `Stop every agent of ${info.name}? Its data is kept.`,
    ),
  ];
}

/**
 * @param {string} tone
 * @param {string | undefined} text
 */
const banner = (tone, text) =>
  text && el("p.banner", { class: tone }, icon("alert"), box("span", text));

/** @param {{name: string}} props */
export function Session({ name }) {
  const team = useMemo(() => new Team(name), [name]);
  useEffect(() => team.watch(), [team]);
  useSignal(team.changed);
  const action = useAction();
  const { info, failure } = team;
  if (failure?.status === 401) return lockedOut();
  if (failure && (failure.status === 404 || !info)) {
    const back = el("a", { href: "#/" }, "See all sessions");
    return plainPage(empty("alert", `Cannot show ${name}`, failure.message, box("br"), back));
  }
  if (!info) return plainPage(box("p.loading", "Loading…"));

  const { mood, text } = failure ? { mood: "resting", text: "offline" } : stateOf(info);
  const subject = [
    box("span.slash", "/"),
    box("h1", name),
    el("span.state", { role: "status" }, dot(mood), text),
  ];
  const banners = [
    banner("bad", failure && `${failure.message} Trying again; what you see may be out of date.`),
    banner("bad", action.error),
    banner(info.ok === false ? "bad" : "", info.ended && `Stopped: ${info.ended}`),
    info.budgets?.map(({ spent }) => banner("bad", spent)),
    info.warnings?.map((warning) => banner("warn", warning)),
  ];
  /** @param {KeyboardEvent & {target: Element}} event */
  const onKeyDown = ({ key, target }) => {
    if (key === "Escape" && !target.closest(".xterm, input, textarea")) team.inspect({});
  };
  return [
    topBar(subject, controlsOf(team, info, action)),
    el("div.banners", { role: "alert" }, banners),
    el(
      "main.session",
      { onKeyDown },
      box("div.stage", h(Graph, { team }), h(Tabs, { team })),
      box("div.side", h(Details, { team }), h(Operator, { team })),
    ),
  ];
}
