// The keys and values of a board.

import { box, el, h, useLoaded, useState } from "../dom.js";
import { bodyText, excerpt, number, visible } from "../format.js";
import { drawContent } from "./content.js";
import { icon } from "./icons.js";
import { empty, pager, search, select, whenLoaded } from "./parts.js";

/** @import { Team } from "../team.js" */
/** @import { BoardEntry } from "../types.js" */

const PAGE = 100;

/** @param {BoardEntry} entry */
const contentOf = ({ value, value_base64, artifacts }) => ({
  body: value,
  body_base64: value_base64,
  artifacts,
});

/** @param {{team: Team, board: string, prefix: string}} props */
function Entries({ team, board, prefix }) {
  const [after, setAfter] = useState(/** @type {string | undefined} */ (undefined));
  const [key, setKey] = useState(/** @type {string | undefined} */ (undefined));
  const writes = team.journal.versions.get(`board ${board}`);
  const page = useLoaded(
    () => team.api.board(board, prefix || undefined, after),
    after ?? "",
    writes,
  );
  return whenLoaded(page, ({ entries, more }) => {
    if (!entries.length && after === undefined) {
      return empty(
        "board",
        "No keys",
        prefix ? "None starts with that." : `Nothing is written on ${board}.`,
      );
    }
    const shown = entries.slice(0, PAGE);
    const chosen = shown.find((entry) => entry.key === key) ?? shown[0];
    const buttons = shown.map((entry) =>
      el(
        "button.quiet.entry",
        { key: entry.key, "aria-pressed": entry === chosen, onClick: () => setKey(entry.key) },
        box("span.name", excerpt(entry.key)),
        !!entry.artifacts.length && icon("clip"),
        box("span.faint.value", excerpt(bodyText(contentOf(entry)), 40)),
      ),
    );
    const next = more || entries.length > PAGE ? shown.at(-1)?.key : undefined;
    const viewer = chosen && [
      box(
        "div.row",
        box("strong.name", visible(chosen.key)),
        box("span.faint", `version ${number(chosen.version)}, by ${chosen.by}`),
      ),
      drawContent(team, contentOf(chosen)),
    ];
    return box(
      "div.split",
      box("div.entries", buttons, pager(after, next, setAfter)),
      box("div.viewer", viewer),
    );
  });
}

/** @param {{team: Team}} props */
export function Boards({ team }) {
  const [prefix, setPrefix] = useState("");
  const boards = team.namesOf("board");
  const board = boards.includes(team.choices.board) ? team.choices.board : boards[0];
  if (!board) {
    return empty(
      "board",
      "This team has no boards",
      "A topology declares them under ",
      box("code", "boards"),
      ".",
    );
  }
  return [
    box(
      "div.toolbar",
      select("Board", boards, board, (name) => team.choose({ board: name })),
      search("Keys that start with", prefix, setPrefix),
    ),
    h(Entries, { key: `${board} ${prefix}`, team, board, prefix }),
  ];
}
