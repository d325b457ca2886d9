// Small pieces that many views share.

import { box, el, withValue } from "../dom.js";
import { icon } from "./icons.js";

/** @import { Child } from "../dom.js" */
/** @import { IconName } from "./icons.js" */

/**
 * @param {IconName} picture
 * @param {string} title
 * @param {Child[]} hint
 */
export const empty = (picture, title, ...hint) =>
  box("div.empty", icon(picture), box("strong", title), box("p", ...hint));

/** @param {string | undefined} message */
export const problem = (message) =>
  message ? el("p.problem", { role: "alert" }, icon("alert"), box("span", message)) : null;

/**
 * What `useLoaded` gave, once it has.
 * @template T
 * @param {{value?: T, error?: string}} loaded
 * @param {(value: T) => Child} draw
 */
export const whenLoaded = ({ value, error }, draw) =>
  value === undefined ? (problem(error) ?? box("p.loading", "Loading…")) : draw(value);

/**
 * @param {string} text
 * @param {string} [tone]
 */
export const pill = (text, tone = "") => el("span.pill", { class: tone }, text);

/** @param {string} mood */
export const dot = (mood) => el("span.dot", { class: mood });

/**
 * @param {IconName} picture
 * @param {string} label
 * @param {() => void} onClick
 */
export const iconButton = (picture, label, onClick) =>
  el(
    "button.quiet.square",
    { type: "button", title: label, "aria-label": label, onClick },
    icon(picture),
  );

/**
 * @param {string} label
 * @param {(string | [value: string, text: string])[]} options
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function select(label, options, value, choose) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  return el(
    "select",
    { "aria-label": label, value, onChange: withValue(choose) },
    pairs.map(([key, text]) => el("option", { key, value: key }, text)),
  );
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(value: string) => void} change
 */
export const search = (label, value, change) =>
  el("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    onInput: withValue(change),
  });

/**
 * Labelled values, less those that are missing.
 * @param {Record<string, Child>} pairs
 */
export const facts = (pairs) =>
  box(
    "dl.facts",
    Object.entries(pairs).map(([label, value]) =>
      value || value === 0 ? [box("dt", label), box("dd", value)] : null,
    ),
  );

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const section = (title, ...children) =>
  el("section.part", { "aria-label": title }, box("h3", title), ...children);

/**
 * @param {string[]} headings One that starts with ">" is of numbers.
 * @param {Child} rows
 */
export function table(headings, rows) {
  const cells = headings.map((text) =>
    el("th", { scope: "col", class: text.startsWith(">") && "number" }, text.replace(">", "")),
  );
  return box("table", box("thead", box("tr", cells)), box("tbody", rows));
}

/**
 * @param {string} from
 * @param {string} to
 */
export const route = (from, to) =>
  el(
    "span.route",
    { title: to ? `${from} to ${to}` : from },
    box("span", from),
    to && [icon("arrow"), box("span.unseen", " to "), box("span", to)],
  );

/**
 * Steps through a list whose pages each start after a key.
 * @param {string | undefined} after
 * @param {string | undefined} next
 * @param {(after: string | undefined) => void} go
 */
export const pager = (after, next, go) =>
  (after !== undefined || next !== undefined) &&
  box(
    "div.row.pager",
    after !== undefined && el("button", { onClick: () => go(undefined) }, "First page"),
    next !== undefined && el("button", { onClick: () => go(next) }, "Next page"),
  );
