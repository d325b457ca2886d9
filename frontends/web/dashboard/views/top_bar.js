// What every page has at its top, and the pages that have nothing else to show.

import { box, el } from "../dom.js";
import { empty, iconButton } from "./parts.js";

/** @import { Child } from "../dom.js" */

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");
const applyTheme = () => (root.dataset.theme = localStorage.getItem("theme") ?? systemTheme());
prefersDark.addEventListener("change", applyTheme);
applyTheme();

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const next = root.dataset.theme === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", next);
  applyTheme();
}

/**
 * @param {Child} [subject]
 * @param {Child} [actions]
 */
export const topBar = (subject, actions) =>
  box(
    "header.top",
    el(
      "a.brand",
      { href: "#/", title: "All sessions" },
      el("img", { src: "icon.svg", alt: "" }),
      box("span", "Bulkhead"),
    ),
    subject,
    box("div.actions", actions, iconButton("theme", "Switch between light and dark", switchTheme)),
  );

/** @param {Child} content */
export const plainPage = (content) => [topBar(), box("main.plain", content)];

export const lockedOut = () =>
  plainPage(
    empty(
      "gate",
      "This tab has no valid token",
      "Open the link that ",
      box("code", "bulkhead web"),
      " printed when it started.",
    ),
  );
