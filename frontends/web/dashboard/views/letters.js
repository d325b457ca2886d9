// Messages that wait for a person: approvals and dead letters.

import { box, el, h, submitting, useAction, useLoaded, useState, withValue } from "../dom.js";
import { counted, timeOfDay, visible } from "../format.js";
import { drawContent } from "./content.js";
import { icon } from "./icons.js";
import { empty, pager, problem, route, whenLoaded } from "./parts.js";

/** @import { Child } from "../dom.js" */
/** @import { Team } from "../team.js" */
/** @import { Letter } from "../types.js" */

/** @typedef {{team: Team, letter: Letter}} LetterProps */

const PAGE = 20;

/**
 * @param {LetterProps} props
 * @param {Child} note
 * @param {Child[]} rest
 */
function card({ team, letter }, note, ...rest) {
  const row = team.journal.message(letter.id);
  return el(
    "article.letter",
    { "aria-label": `${letter.id} from ${letter.from} to ${letter.to}` },
    box(
      "div.row",
      route(letter.from, letter.to),
      box("span.faint", note),
      row && el("button.link.end", { onClick: () => team.inspect({ row }) }, "What caused it"),
    ),
    drawContent(team, letter),
    ...rest,
  );
}

/**
 * A decision that has been made is not offered again, though its card stays until the list reloads.
 * @param {LetterProps} props
 */
function useDecision({ team, letter }) {
  const { busy, error, run } = useAction();
  const [decided, setDecided] = useState(/** @type {Letter | null} */ (null));
  const made = decided === letter;
  /**
   * @param {() => Promise<unknown>} decision
   * @param {MouseEvent} [click] The second of a double click may land on the next card, unread.
   */
  const decide = (decision, click) => {
    if (made || (click?.detail ?? 0) > 1) return;
    run(async () => {
      await decision();
      setDecided(letter);
      team.hurry();
    });
  };
  return { decide, error, props: { "aria-disabled": busy || made } };
}

/** @param {LetterProps} props */
function Approval({ team, letter }) {
  const { decide, error, props } = useDecision({ team, letter });
  const [reason, setReason] = useState("");
  /** @param {MouseEvent} click */
  const release = (click) => decide(() => team.api.approve(letter.id), click);
  const reject = () => decide(() => team.api.reject(letter.id, reason));
  const label = "Reason, which the sender is told";
  return card(
    { team, letter },
    letter.at !== undefined && `since ${timeOfDay(letter.at).slice(0, 8)}`,
    el(
      "form.row",
      { onSubmit: submitting(reject) },
      el(
        "button.primary",
        { ...props, type: "button", onClick: release },
        icon("check"),
        "Release",
      ),
      el("input.end", {
        required: true,
        placeholder: label,
        "aria-label": label,
        value: reason,
        onInput: withValue(setReason),
      }),
      el("button.danger", props, "Reject"),
    ),
    problem(error),
  );
}

/** @param {LetterProps} props */
function DeadLetter({ team, letter }) {
  const { decide, error, props } = useDecision({ team, letter });
  /** @param {MouseEvent} click */
  const retry = (click) => decide(() => team.api.retry(letter.id), click);
  const drop = () => {
    if (confirm(`Drop ${letter.id} for good?`)) decide(() => team.api.drop(letter.id));
  };
  return card(
    { team, letter },
    `after ${counted(letter.attempt ?? 0, "attempt")}`,
    box(
      "div.row",
      el("button.primary", { ...props, onClick: retry }, "Retry"),
      el("button.danger", { ...props, onClick: drop }, "Drop"),
      box("span.reason", visible(letter.error ?? "")),
    ),
    problem(error),
  );
}

/**
 * @param {(after?: string) => Promise<Letter[]>} load
 * @param {number} total
 * @param {number | undefined} changes
 * @param {(letter: Letter) => Child} draw
 * @param {Child} nothing
 */
function useLetters(load, total, changes, draw, nothing) {
  const [after, setAfter] = useState(/** @type {string | undefined} */ (undefined));
  const page = useLoaded(() => load(after), after ?? "", `${total} ${changes ?? 0}`);
  return whenLoaded(page, (letters) => {
    if (!letters.length && after === undefined) return nothing;
    const shown = letters.slice(0, PAGE);
    const next = shown.length < total ? shown.at(-1)?.id : undefined;
    return box("div.letters", shown.map(draw), pager(after, next, setAfter));
  });
}

/** @param {{team: Team}} props */
export const Approvals = ({ team }) =>
  useLetters(
    async (after) => (await team.api.approvals(after)).messages,
    team.info?.approvals ?? 0,
    team.journal.versions.get("approval"),
    (letter) => h(Approval, { key: letter.id, team, letter }),
    empty(
      "gate",
      "Nothing waits for approval",
      "Messages on a link with ",
      box("code", "approve: true"),
      " wait here for you.",
    ),
  );

/** @param {{team: Team}} props */
export const DeadLetters = ({ team }) =>
  useLetters(
    async (after) => (await team.api.deadLetters(after)).letters,
    team.info?.dead_letters ?? 0,
    team.journal.versions.get("dead"),
    (letter) => h(DeadLetter, { key: letter.id, team, letter }),
    empty(
      "check",
      "No dead letters",
      "A message ends up here when its attempts are used up, or its reader is gone.",
    ),
  );
