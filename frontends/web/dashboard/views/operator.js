// The operator's box: what it has said and been told, and a place to say more.

import { box, el, submitting, useAction, useRef, useState, withValue } from "../dom.js";
import { counted, timeOfDay } from "../format.js";
import { icon } from "./icons.js";
import { iconButton, problem, select } from "./parts.js";
import { statusPill } from "./timeline.js";

/** @import { Row } from "../journal.js" */
/** @import { Team } from "../team.js" */

// How long a send waits for room in a full mailbox.
const PATIENCE_MS = 10_000;

/**
 * @param {Team} team
 * @param {Row} row
 * @param {(request: Row) => void} answer
 */
function drawSaying(team, row, answer) {
  const own = row.from === "operator";
  const asks = !own && row.kind === "request" && ["queued", "held"].includes(row.status);
  return el(
    "li",
    { key: row.serial, class: `${own ? "own" : ""} ${row.tone}` },
    box(
      "div.about",
      own ? `to ${row.to}` : row.from,
      box("time", timeOfDay(row.at).slice(0, 5)),
      asks ? el("button.link", { onClick: () => answer(row) }, "Answer") : statusPill(row),
    ),
    el(
      "button.saying",
      { onClick: () => team.inspect({ row }) },
      row.text || (!row.files && "(empty)"),
      row.files > 0 && box("span.files", icon("clip"), counted(row.files, "attachment")),
    ),
  );
}

/**
 * @param {Team} team
 * @param {string} body
 * @param {File[]} files
 */
async function contentOf(team, body, files) {
  const artifacts = [];
  for (const file of files)
    artifacts.push({ name: file.name, ref: (await team.api.upload(file)).ref });
  return { body, artifacts };
}

/** @param {{team: Team}} props */
export function Operator({ team }) {
  const [picked, pick] = useState("");
  const [body, setBody] = useState("");
  const [files, setFiles] = useState(/** @type {File[]} */ ([]));
  const [request, setRequest] = useState(/** @type {Row | undefined} */ (undefined));
  const text = useRef(/** @type {HTMLElement | null} */ (null));
  const chooser = useRef(/** @type {HTMLElement | null} */ (null));
  const action = useAction();

  const instances = team.info?.agents.map(({ name }) => name) ?? [];
  const addresses = [...new Set([...team.namesOf("agent", "queue", "topic"), ...instances])];
  const to = picked || (team.info?.lead ?? addresses[0] ?? "");
  const canAsk = !team.namesOf("topic").includes(to);

  /** @param {"send" | "ask"} verb */
  const post = (verb) =>
    action.run(async () => {
      const content = await contentOf(team, body, files);
      const options = { to, timeout_ms: PATIENCE_MS, ...(verb === "ask" && { detach: true }) };
      if (request) await team.api.answer(request, content);
      else await team.api.post(verb, { ...content, ...options });
      // What was typed meanwhile is kept.
      setBody((now) => (now.startsWith(body) ? now.slice(body.length) : now));
      setFiles((now) => now.filter((file) => !files.includes(file)));
      setRequest(undefined);
    });
  const submit = () => post(canAsk ? "ask" : "send");
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit();
  };
  /** @param {{target: HTMLInputElement}} event */
  const attach = ({ target }) => {
    setFiles([...files, ...(target.files ?? [])]);
    target.value = "";
  };
  /** @param {Row} row */
  const answer = (row) => {
    setRequest(row);
    text.current?.focus();
  };

  const sayings = team.journal.conversation.map((row) => drawSaying(team, row, answer));
  const placeholder = request ? `Answer ${request.from}` : `Write to ${to}`;
  const chips = files.map((file) =>
    box(
      "span.chip",
      box("span.name", file.name),
      iconButton("close", `Remove ${file.name}`, () =>
        setFiles(files.filter((other) => other !== file)),
      ),
    ),
  );
  const busy = { "aria-disabled": action.busy };
  return el(
    "section.operator.card",
    { "aria-label": "Operator" },
    box("header", box("h2", "Operator")),
    sayings.length > 0 && box("div.conversation", box("ol", sayings)),
    el(
      "form",
      { onSubmit: submitting(submit) },
      el("textarea", {
        ref: text,
        rows: 2,
        placeholder,
        "aria-label": "Message",
        value: body,
        onInput: withValue(setBody),
        onKeyDown,
      }),
      chips.length > 0 && box("div.row.wrapping", chips),
      problem(action.error),
      box(
        "div.row",
        request
          ? el("button", { type: "button", onClick: () => setRequest(undefined) }, "Do not answer")
          : select("To", addresses, to, pick),
        el("input", { ref: chooser, type: "file", multiple: true, hidden: true, onChange: attach }),
        iconButton("clip", "Attach files", () => chooser.current?.click()),
        box("span.end"),
        !request &&
          canAsk &&
          el(
            "button",
            { ...busy, type: "button", title: "Expects no reply", onClick: () => post("send") },
            "Send",
          ),
        el(
          "button.primary",
          { ...busy, title: "Ctrl Enter" },
          request ? "Reply" : canAsk ? "Ask" : "Send",
        ),
      ),
    ),
  );
}
