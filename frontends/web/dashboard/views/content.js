// Bodies, attachments and files. What an agent made is shown as text or as pixels, and never
// becomes a document, where its scripts would have the page's token.

import { readStart } from "../api.js";
import { box, el, h, useAction, useEffect, useLoaded, useMemo, useState } from "../dom.js";
import { bodyText, counted, size, startOf, visible } from "../format.js";
import { icon } from "./icons.js";
import { iconButton, problem, whenLoaded } from "./parts.js";

/** @import { Source } from "../api.js" */
/** @import { Team } from "../team.js" */
/** @import { Attachment, Content } from "../types.js" */

const MOST_TEXT = 100_000;
const MOST_PICTURE = 8 << 20;
const MOST_ENTRIES = 500;
/** @type {Map<string, string>} Not SVG, which can hold scripts. */
const PICTURES = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
]);

/** @param {{text: string}} props */
function LongText({ text }) {
  const [all, setAll] = useState(false);
  const shown = useMemo(() => visible(all ? text : startOf(text, MOST_TEXT)), [text, all]);
  return [
    el("pre.body", { tabIndex: 0 }, shown),
    !all &&
      text.length > MOST_TEXT &&
      el(
        "button",
        { onClick: () => setAll(true) },
        `Show all ${counted(text.length, "character")}`,
      ),
  ];
}

/** @param {{bytes: Uint8Array<ArrayBuffer>, type: string, name: string}} props */
function Picture({ bytes, type, name }) {
  const src = useMemo(() => URL.createObjectURL(new Blob([bytes], { type })), [bytes]);
  useEffect(() => () => URL.revokeObjectURL(src), [src]);
  return el("img.picture", { src, alt: name });
}

/** @param {{address: string, name: string}} props */
export function Preview({ address, name }) {
  const type = PICTURES.get(name.slice(name.lastIndexOf(".") + 1).toLowerCase());
  const most = type ? MOST_PICTURE : MOST_TEXT;
  return whenLoaded(
    useLoaded(() => readStart(address, most), address),
    ({ bytes, whole }) => {
      if (!bytes.length) return box("p.faint", "This file is empty.");
      if (type && whole) return h(Picture, { bytes, type, name });
      if (type || bytes.includes(0))
        return box("p.faint", "This is not text. Download it to open it.");
      return [
        h(LongText, { text: new TextDecoder().decode(bytes, { stream: !whole }) }),
        !whole && box("p.faint", `This is the first ${size(most)}. Download it for the rest.`),
      ];
    },
  );
}

/** @param {{team: Team, address: string, name: string, source: Source}} props */
export function Download({ team, address, name, source }) {
  const { error, run } = useAction();
  const save = () => team.api.download(address, name.slice(name.lastIndexOf("/") + 1), source);
  return [problem(error), iconButton("download", `Download ${name}`, () => run(save))];
}

/** @param {{team: Team, root: string}} props */
function Tree({ team, root }) {
  return whenLoaded(
    useLoaded(() => team.api.tree(root), root),
    ({ entries }) => {
      const files = entries.filter(({ kind }) => kind !== "folder");
      const items = files
        .slice(0, MOST_ENTRIES)
        .map(({ path, kind, size = 0, target = "" }) =>
          kind === "file"
            ? h(Attached, { team, path, attachment: { name: path, ref: root, size, kind } })
            : box("li.faint", visible(`${path} → ${target}`)),
        );
      const rest = files.length - items.length;
      if (!files.length) return box("p.faint", "This folder has no files.");
      return [
        box("ul.attachments", items),
        rest > 0 && box("p.faint", `And ${counted(rest, "more file")}.`),
      ];
    },
  );
}

/**
 * @param {{team: Team, attachment: Attachment, path?: string}} props `path` is in the tree of that ref.
 * @returns {import("../dom.js").Child}
 */
function Attached({ team, attachment, path }) {
  const [open, setOpen] = useState(false);
  const { name, ref, kind } = attachment;
  const baseName = name.slice(name.lastIndexOf("/") + 1);
  const address = team.api.artifactAddress(ref, baseName, path);
  return box(
    "li",
    box(
      "div.row",
      el(
        "button.quiet.entry",
        { "aria-expanded": open, onClick: () => setOpen(!open) },
        icon(kind === "tree" ? "folder" : "file"),
        el("span.name", { title: name }, visible(name)),
        box("span.faint", size(attachment.size)),
      ),
      kind === "file" && h(Download, { team, address, name, source: { ref } }),
    ),
    open &&
      box(
        "div.opened",
        kind === "tree" ? h(Tree, { team, root: ref }) : h(Preview, { address, name }),
      ),
  );
}

/**
 * A body and its attachments.
 * @param {Team} team
 * @param {Content} content
 */
export function drawContent(team, content) {
  const text = bodyText(content, 2);
  const attached = (content.artifacts ?? []).map((attachment) =>
    h(Attached, { key: attachment.name + attachment.ref, team, attachment }),
  );
  return box(
    "div.content",
    text ? h(LongText, { text }) : !attached.length && box("p.faint", "The body is empty."),
    attached.length > 0 && box("ul.attachments", attached),
  );
}
