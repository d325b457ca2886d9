// Line icons, on a grid of 16.

import { el } from "../dom.js";

const PATHS = {
  agent: "M3 4.5h10v8H3zM8 2v2.5M6 8v1M10 8v1",
  alert: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.01",
  arrow: "M3 8h10M9.5 4.5 13 8l-3.5 3.5",
  board: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5V13",
  check: "M3 8.5 6.5 12 13 4.5",
  clip: "M12.5 7.5 8 12a3 3 0 0 1-4.2-4.2l5-5a2 2 0 0 1 2.8 2.8L7 10.2a1 1 0 0 1-1.4-1.4L9.5 5",
  close: "M4 4l8 8M12 4l-8 8",
  down: "M8 3v10M4.5 9.5 8 13l3.5-3.5",
  download: "M8 2v8M5 7l3 3 3-3M3 13.5h10",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  folder: "M2 3.5h4L7.5 5H14v8H2z",
  gate: "M4 7h8v6.5H4zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  logs: "M3 4h10M3 8h7M3 12h9",
  mail: "M2 4h12v8.5H2zM2 4.5 8 9l6-4.5",
  minus: "M3.5 8h9",
  operator: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M3 13.5c.5-5 9.5-5 10 0",
  plus: "M3.5 8h9M8 3.5v9",
  queue: "M3 4v8M6.3 4v8M9.7 4v8M13 4v8",
  service: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M2 8h12M8 2c-3 3-3 9 0 12 3-3 3-9 0-12",
  terminal: "M3 4.5 6.5 8 3 11.5M8.5 12H13",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2v12M8 5h5M8 8h6M8 11h5",
  topic:
    "M8 8v.01M5.5 5.5a3.5 3.5 0 0 0 0 5M10.5 5.5a3.5 3.5 0 0 1 0 5M3.4 3.4a6.5 6.5 0 0 0 0 9.2M12.6 3.4a6.5 6.5 0 0 1 0 9.2",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  el("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, el("path", { d: PATHS[name] }));
