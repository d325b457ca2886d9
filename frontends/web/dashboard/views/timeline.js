// Who said what to whom, oldest first.

import { box, el, h, useMemo, useSignal, useState } from "../dom.js";
import { agentOf, counted, timeOfDay } from "../format.js";
import { isMessage, isProblem } from "../journal.js";
import { icon } from "./icons.js";
import { empty, route, search, select } from "./parts.js";
import { Sieve, VirtualList } from "./virtual_list.js";

/** @import { Row } from "../journal.js" */
/** @import { Team } from "../team.js" */

/** @type {Record<string, (row: Row) => boolean>} */
const SHOWN = {
  Activity: (row) => row.tone !== "faint",
  Messages: isMessage,
  Problems: isProblem,
  Everything: () => true,
};

/** @type {Record<string, [text: string, tone: string]>} Those that are worth a glance. */
const STATUSES = {
  queued: ["queued", ""],
  held: ["in progress", "good"],
  approval: ["needs approval", "warn"],
  cancelled: ["cancelled", ""],
  rejected: ["rejected", "bad"],
  failed: ["failed", "bad"],
  dead: ["dead letter", "bad"],
};

/** @param {Row} row */
export function statusPill({ status, to, kind }) {
  // The page shows the operator's mail without taking it.
  if (status === "queued" && to === "operator" && kind !== "request") return null;
  const [text, tone] = STATUSES[status] ?? [];
  return text ? el("span.pill", { class: tone }, text) : null;
}

/** @param {Row} row */
const drawRow = (row) =>
  el(
    "div.event",
    { class: row.tone },
    box("time", timeOfDay(row.at)),
    route(row.from, row.to),
    el("span.kind", { class: row.kind === "request" && "asks" }, row.kind),
    box("span.text", row.text),
    row.files > 0 &&
      el("span.files", { title: counted(row.files, "attachment") }, icon("clip"), row.files),
    statusPill(row),
  );

/**
 * @param {string} shown
 * @param {string} party
 * @param {string} words
 */
function sieveFor(shown, party, words) {
  /** @param {string} name */
  const isParty = (name) => name === party || agentOf(name) === party;
  const wanted = words.trim().toLowerCase();
  /** @param {Row} row */
  const test = (row) =>
    (SHOWN[shown]?.(row) ?? true) &&
    (!party || isParty(row.from) || isParty(row.to) || isParty(row.holder)) &&
    (!wanted || row.id === wanted || row.text.toLowerCase().includes(wanted));
  return new Sieve(test);
}

/** @param {{team: Team}} props */
export function Timeline({ team }) {
  useSignal(team.journalGrew);
  const [shown, setShown] = useState("Activity");
  const [words, setWords] = useState("");
  const { party } = team.choices;
  const sieve = useMemo(() => sieveFor(shown, party, words), [shown, party, words]);
  const rows = sieve.of(team.journal.rows);
  const names = new Set(["operator", ...team.topology.nodes.map(({ name }) => name), party]);
  names.delete("");

  const filtered = party || words || shown === "Problems";
  const nothing = filtered
    ? empty("logs", "Nothing matches", "Words are sought in the start of each body.")
    : empty(
        "mail",
        "No messages yet",
        "What the agents say to each other appears here as it happens.",
      );
  return [
    box(
      "div.toolbar",
      select("Show", Object.keys(SHOWN), shown, setShown),
      select("From or to", [["", "Anyone"], ...names], party, (name) =>
        team.choose({ party: name }),
      ),
      search("Filter by words or id", words, setWords),
      box("span.note", team.journal.incomplete && "the latest ", counted(rows.length, "event")),
    ),
    h(VirtualList, {
      name: "Events",
      rows,
      rowHeight: 30,
      draw: drawRow,
      empty: team.journalFailure
        ? empty("alert", "Events do not arrive", team.journalFailure)
        : nothing,
      chosen: team.choices.row,
      choose: (/** @type {Row} */ row) => team.inspect({ row }),
    }),
  ];
}
