// One event in full. For a message: its body, its attachments, its causes and what came of it.

import { box, el, useAction, useLoaded } from "../dom.js";
import { duration, timeOfDay, visible } from "../format.js";
import { isMessage } from "../journal.js";
import { drawContent } from "./content.js";
import { facts, problem, route, section, whenLoaded } from "./parts.js";
import { statusPill } from "./timeline.js";

/** @import { Row } from "../journal.js" */
/** @import { Team } from "../team.js" */

const MOST_RELATED = 12;

/**
 * @param {Team} team
 * @param {Row[]} rows
 */
const drawRelated = (team, rows) =>
  box(
    "ol.related",
    rows.map((row) =>
      box(
        "li",
        el(
          "button.quiet",
          { onClick: () => team.inspect({ row }) },
          box("span.row", route(row.from, row.to), box("span.kind", row.kind)),
          box("span.text", row.text || "(empty)"),
        ),
      ),
    ),
  );

/**
 * The chain of causes, nearest first, and whether it reaches its start.
 * @param {Team} team
 * @param {Row} row
 */
function causesOf({ journal }, row) {
  const causes = [];
  // An event that is no send, such as a reply, comes of the message whose id it has.
  let id = journal.message(row.id) === row ? row.cause : (row.cause ?? row.id);
  while (causes.length < MOST_RELATED) {
    const cause = journal.message(id);
    if (!cause) break;
    causes.push(cause);
    id = cause.cause;
  }
  return { causes, earlier: id };
}

/** @param {{team: Team, row: Row}} props */
export function MessageDetails({ team, row }) {
  const loaded = useLoaded(() => team.eventOf(row), "event");
  const action = useAction();
  const event = loaded.value;
  const { causes, earlier } = causesOf(team, row);
  const effects = [...(row.end ? [row.end] : []), ...team.journal.effectsOf(row, MOST_RELATED)];
  const underWay = ["queued", "held", "approval"].includes(row.status) && row.kind === "request";
  const cancel = () => action.run(() => team.api.cancel(row.id ?? ""));

  const content = whenLoaded(loaded, (whole) => {
    if (isMessage(row)) return drawContent(team, whole);
    if (row.kind !== "board") return drawContent(team, { body: whole });
    return drawContent(team, { ...whole, body: whole.value, body_base64: whole.value_base64 });
  });
  return [
    box("div.row.headline", route(row.from, row.to), statusPill(row)),
    loaded.error && box("pre.body", row.text),
    content,
    facts({
      At: timeOfDay(row.at),
      Key: event?.key && visible(event.key),
      "Received by": row.holder,
      Took: event?.duration_ms !== undefined && duration(event.duration_ms),
      Attempt: (event?.attempt ?? 0) > 1 && event?.attempt,
      "Exit code": event?.exit_code,
      Error: event?.error && visible(event.error),
    }),
    underWay && box("div.row", el("button.danger", { onClick: cancel }, "Cancel this request")),
    problem(action.error),
    (causes.length > 0 || earlier) &&
      section(
        "Caused by",
        drawRelated(team, causes),
        earlier && box("p.faint", `Before that: ${earlier}`),
      ),
    effects.length > 0 && section("Led to", drawRelated(team, effects)),
  ];
}
