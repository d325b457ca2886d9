// What the agents print, followed as it comes.

import { Signal, box, el, h, messageOf, useEffect, useMemo, useSignal, useState } from "../dom.js";
import { counted, timeOfDay } from "../format.js";
import { Output, plainText } from "../output.js";
import { bytesOf, follow } from "../socket.js";
import { empty, search, select } from "./parts.js";
import { Sieve, VirtualList } from "./virtual_list.js";

/** @import { Line } from "../output.js" */
/** @import { Team } from "../team.js" */
/** @import { LogPage } from "../types.js" */

/**
 * @param {Team} team
 * @param {string} agent Empty for all.
 */
function useOutput(team, agent) {
  const output = useMemo(() => new Output(), [agent]);
  const grew = useMemo(() => new Signal(), []);
  const [failure, setFailure] = useState("");
  useSignal(grew);
  useEffect(() => {
    /** @param {LogPage} page */
    const take = (page) => {
      for (const piece of page.output) output.add(piece, bytesOf(piece.data, piece.data_base64));
      setFailure("");
      grew.raise();
    };
    setFailure("");
    return follow(team.api, "logs", agent ? { agent } : {}, take, (error) =>
      setFailure(messageOf(error)),
    );
  }, [output]);
  return { output, failure };
}

/** @param {Line} line */
const drawLine = (line) =>
  el(
    "div.line",
    { class: line.stream === "stderr" && "stderr" },
    box("time", timeOfDay(line.at)),
    el("span.who", { title: `${line.agent}, ${line.stream}` }, line.agent),
    box("span.text", plainText(line)),
  );

/** @param {{team: Team}} props */
export function Logs({ team }) {
  const { agent } = team.choices;
  const { output, failure } = useOutput(team, agent);
  const [words, setWords] = useState("");
  const sieve = useMemo(() => {
    const wanted = words.toLowerCase();
    return new Sieve(
      (/** @type {Line} */ line) => !wanted || line.text.toLowerCase().includes(wanted),
    );
  }, [output, words]);
  const rows = sieve.of(output.lines);
  const names = team.info?.agents.map(({ name }) => name) ?? [];
  const nothing = words
    ? empty("logs", "Nothing matches", "No line has those words.")
    : empty("logs", "Nothing printed yet", "The agents' stdout and stderr appear here.");
  return [
    box(
      "div.toolbar",
      select("Agent", [["", "All agents"], ...names], agent, (name) =>
        team.choose({ agent: name }),
      ),
      search("Filter lines", words, setWords),
      box("span.note", output.incomplete && "the latest ", counted(rows.length, "line")),
    ),
    h(VirtualList, {
      key: agent,
      name: "Lines",
      rows,
      rowHeight: 20,
      draw: drawLine,
      empty: failure ? empty("alert", "Output does not arrive", failure) : nothing,
    }),
  ];
}
