// A terminal in an agent's sandbox.

import { box, el, h, messageOf, useEffect, useRef, useState } from "../dom.js";
import { Socket, bytesOf } from "../socket.js";
import { agentPicker } from "./files.js";
import { icon } from "./icons.js";
import { empty, problem } from "./parts.js";

/** @import { Team } from "../team.js" */
/** @import { Terminal } from "../vendor/xterm/xterm.js" */

/** @typedef {Partial<Record<"out" | "out_base64" | "err" | "err_base64", string>> & {exit_code?: number}} Page */

// Output beyond this, that the terminal has yet to draw, is left out.
const MOST_UNDRAWN = 4 << 20;
const LONGEST_WRITE = 32 << 10;

/** @param {Terminal} terminal */
function printerFor(terminal) {
  let undrawn = 0;
  let skipping = false;
  /** @param {Uint8Array} bytes */
  return (bytes) => {
    const fits = undrawn < MOST_UNDRAWN;
    if (!fits && !skipping) terminal.write("\r\n[output came too fast; some is left out]\r\n");
    skipping = !fits;
    if (!fits || !bytes.length) return;
    undrawn += bytes.length;
    terminal.write(bytes, () => (undrawn -= bytes.length));
  };
}

/**
 * Joins a terminal to a new shell, and gives the shell's exit code.
 * @param {Terminal} terminal
 * @param {Socket} socket
 * @param {string} agent
 */
async function runShell(terminal, socket, agent) {
  const size = () => ({ rows: terminal.rows, columns: terminal.cols });
  const print = printerFor(terminal);
  /** @type {(value?: unknown) => void} */
  let started = () => undefined;
  // One call at a time, so that keys stay in order and a paste cannot flood the socket.
  let queue = new Promise((resolve) => (started = resolve));
  const ending = socket.call(
    "exec",
    { agent, shell: true, terminal: size() },
    (/** @type {Page} */ page) => {
      started();
      print(bytesOf(page.out, page.out_base64));
      print(bytesOf(page.err, page.err_base64));
    },
  );
  const call = socket.lastId;
  /** @type {(op: string, fields: object) => void} */
  const enqueue = (op, fields) => {
    // If one fails the shell has ended, which `ending` reports.
    queue = queue.then(() => socket.call(op, { call, ...fields })).catch(() => undefined);
  };
  terminal.onData((data) => {
    for (const piece of data.match(new RegExp(`.{1,${LONGEST_WRITE}}`, "gsu")) ?? []) {
      enqueue("exec_write", { data: piece });
    }
  });
  terminal.onResize(() => enqueue("exec_resize", size()));
  return (await ending).exit_code;
}

/**
 * @param {HTMLElement} parent
 * @param {() => void} leave Takes the focus elsewhere.
 */
async function openTerminal(parent, leave) {
  // Most of the page's weight, so it is loaded only when needed.
  const [{ Terminal }, { FitAddon }] = await Promise.all([
    import("../vendor/xterm/xterm.js"),
    import("../vendor/xterm/addon-fit.js"),
  ]);
  const { fontFamily, color, backgroundColor } = getComputedStyle(parent);
  const terminal = new Terminal({
    fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { foreground: color, background: backgroundColor },
    // A link's text is the sandbox's word, and need not say where it leads.
    linkHandler: { activate: () => undefined },
  });
  const fitter = new FitAddon();
  terminal.loadAddon(fitter);
  terminal.open(parent);
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
    if (key !== "Escape" || !shiftKey) return true;
    leave();
    return false;
  });
  fitter.fit();
  const observer = new ResizeObserver(() => {
    if (parent.clientHeight) fitter.fit();
  });
  observer.observe(parent);
  const close = () => {
    observer.disconnect();
    terminal.dispose();
  };
  return { terminal, close };
}

/** @param {{team: Team, agent: string, leave: () => void}} props */
function Screen({ team, agent, leave }) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const [failure, setFailure] = useState("");
  useEffect(() => {
    if (!ref.current) return;
    const socket = new Socket(team.api);
    const opening = openTerminal(ref.current, leave);
    opening
      .then(async ({ terminal }) => {
        terminal.focus();
        const code = await runShell(terminal, socket, agent);
        terminal.write(`\r\n[the shell exited with code ${code ?? 0}]\r\n`);
      })
      .catch((/** @type {unknown} */ error) => setFailure(messageOf(error)))
      .finally(() => socket.close());
    return () => {
      socket.close();
      void opening.then(({ close }) => close());
    };
  }, []);
  return [problem(failure), box("div.bezel", el("div.screen", { ref }))];
}

/** @param {{team: Team}} props */
export function Shell({ team }) {
  const [shell, setShell] = useState(/** @type {{agent: string, key: number} | null} */ (null));
  const opener = useRef(/** @type {HTMLElement | null} */ (null));
  const { agent, picker } = agentPicker(team);
  const open = () => setShell({ agent, key: (shell?.key ?? 0) + 1 });
  return [
    box(
      "div.toolbar",
      picker,
      el("button", { ref: opener, onClick: open }, icon("terminal"), "Open a shell"),
      shell && el("button.quiet", { onClick: () => setShell(null) }, "Close"),
      shell &&
        box("span.note", `In ${shell.agent}. `, box("kbd", "Shift Esc"), " leaves the terminal."),
    ),
    shell
      ? h(Screen, { ...shell, team, leave: () => opener.current?.focus() })
      : empty(
          "terminal",
          "No shell is open",
          "A shell runs in the agent's sandbox, beside the agent, and ends with this page.",
        ),
  ];
}
