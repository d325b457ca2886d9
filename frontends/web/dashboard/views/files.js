// The files in an agent's sandbox.

import { box, el, h, useLoaded, useState } from "../dom.js";
import { size, visible } from "../format.js";
import { Download, Preview } from "./content.js";
import { icon } from "./icons.js";
import { empty, select, whenLoaded } from "./parts.js";

/** @import { Team } from "../team.js" */
/** @import { FileEntry } from "../types.js" */

/**
 * For a view that needs one instance: the chosen one, or else the first.
 * @param {Team} team
 */
export function agentPicker(team) {
  const names = team.info?.agents.map(({ name }) => name) ?? [];
  const agent = names.includes(team.choices.agent) ? team.choices.agent : (names[0] ?? "");
  return { agent, picker: select("Agent", names, agent, (name) => team.choose({ agent: name })) };
}

/** @type {(a: FileEntry, b: FileEntry) => number} */
const foldersFirst = (a, b) =>
  Number(b.kind === "folder") - Number(a.kind === "folder") || (a.name < b.name ? -1 : 1);

/** @param {{team: Team, agent: string, picker: import("../dom.js").Child}} props */
function Browser({ team, agent, picker }) {
  const [{ folders, file }, go] = useState({ folders: /** @type {string[]} */ ([]), file: "" });
  const [visits, setVisits] = useState(0);
  const path = [".", ...folders].join("/");
  const listing = useLoaded(() => team.api.folder(agent, path), path, visits);
  const address = team.api.fileAddress(agent, `${path}/${file}`);

  const crumbs = ["workspace", ...folders].map((name, depth) => [
    box("span.slash", "/"),
    el(
      "button.quiet",
      { onClick: () => go({ folders: folders.slice(0, depth), file: "" }) },
      visible(name),
    ),
  ]);
  /** @param {FileEntry} entry */
  const drawEntry = ({ name, kind, size: bytes = 0 }) => {
    const next =
      kind === "folder" ? { folders: [...folders, name], file: "" } : { folders, file: name };
    return el(
      "button.quiet.entry",
      {
        key: name,
        disabled: kind === "other",
        "aria-pressed": name === file,
        onClick: () => go(next),
      },
      icon(kind === "folder" ? "folder" : "file"),
      el("span.name", { title: name }, visible(name)),
      box("span.faint", kind === "file" ? size(bytes) : kind === "symlink" && "link"),
    );
  };
  const entries = whenLoaded(listing, ({ entries, more }) => [
    entries.sort(foldersFirst).map(drawEntry),
    !entries.length && box("p.loading", "This folder is empty."),
    more && box("p.loading", "There are more than can be listed here."),
  ]);
  const preview = [
    box(
      "div.row",
      box("strong.name", visible(file)),
      h(Download, { key: address, team, address, name: file, source: { agent } }),
    ),
    h(Preview, { key: visits, address, name: file }),
  ];
  return [
    box(
      "div.toolbar",
      picker,
      el("nav.crumbs", { "aria-label": "Path" }, crumbs),
      el("button.end", { onClick: () => setVisits(visits + 1) }, "Refresh"),
    ),
    box(
      "div.split",
      box("div.entries", entries),
      box(
        "div.viewer",
        file ? preview : empty("file", "No file is chosen", "Text and pictures are shown here."),
      ),
    ),
  ];
}

/** @param {{team: Team}} props */
export function Files({ team }) {
  const { agent, picker } = agentPicker(team);
  return h(Browser, { key: agent, team, agent, picker });
}
