// The live graph: each agent's state and mail, the traffic on each link, and who waits for whom.

import { MOODS, activityOf, waitsOf } from "../activity.js";
import { box, el, useEffect, useRef, useSize, useState } from "../dom.js";
import { agentOf, counted, shortNumber } from "../format.js";
import { icon } from "../views/icons.js";
import { dot, iconButton, problem } from "../views/parts.js";
import { MOST_CELLS, OTHERS, diagramOf } from "./diagram.js";
import { scaleToFit, useViewport } from "./viewport.js";

/** @import { Team } from "../team.js" */
/** @import { Point } from "../vendor/dagre/dagre.js" */
/** @import { Arrow, Box } from "./diagram.js" */
/** @import { Layout, Outline } from "./layout_worker.js" */

// For how long an arrow shows that something passed.
const GLOW_MS = 2000;

/** @param {Outline} outline */
function useLayouts(outline) {
  const [state, setState] = useState(/** @type {{layouts?: Layout[], error?: string}} */ ({}));
  useEffect(() => {
    const worker = new Worker(new URL("layout_worker.js", import.meta.url), { type: "module" });
    worker.onmessage = (/** @type {MessageEvent<Layout[]>} */ { data }) => {
      setState({ layouts: data });
      worker.terminate();
    };
    worker.onerror = () =>
      setState({ error: "The graph could not be laid out. Usage lists every agent." });
    worker.postMessage(outline);
    return () => worker.terminate();
  }, [JSON.stringify(outline)]);
  return state;
}

/**
 * A curve from the first point to the last, drawn towards those between.
 * @param {Point[]} points
 */
function curveThrough(points) {
  const steps = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (index === 0) return `M${x} ${y}`;
    if (!next) return `L${x} ${y}`;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return steps.join("");
}

/**
 * Where that curve passes one of its points.
 * @param {Point[]} points
 * @param {Point} point
 */
function onCurve(points, point) {
  const at = points.findIndex(({ x, y }) => x === point.x && y === point.y);
  const [before, after] = [points[at - 1], points[at + 1]];
  if (!before || !after) return point;
  const pull = at === 1 ? 1 / 4 : 1 / 8;
  /** @param {"x" | "y"} axis */
  const along = (axis) =>
    point[axis] + (before[axis] - point[axis]) * pull + (after[axis] - point[axis]) / 8;
  return { x: along("x"), y: along("y") };
}

/**
 * @param {Point | undefined} tip
 * @param {Point | undefined} before
 */
function arrowhead(tip, before) {
  if (!tip || !before) return null;
  const angle = (Math.atan2(tip.y - before.y, tip.x - before.x) * 180) / Math.PI;
  return el("path.head", {
    d: "M0 0-8 4v-8z",
    transform: `translate(${tip.x} ${tip.y}) rotate(${angle})`,
  });
}

/**
 * @param {Arrow} arrow
 * @param {Layout} layout
 * @param {Set<string>} awaited
 */
function drawArrow({ from, to, both, declared, approve, count, lastAt }, layout, awaited) {
  const key = `${from} ${to}`;
  const path = layout.paths.get(key);
  if (!path) return {};
  const { points } = path;
  const { x, y } = onCurve(points, path);
  const waits = awaited.has(key) || awaited.has(`${to} ${from}`);
  const look = waits ? "awaited" : Date.now() - lastAt < GLOW_MS ? "busy" : "";
  const line = el(
    "g.arrow",
    { key, class: look, "data-link": key },
    el("path.line", { d: curveThrough(points), class: !declared && "implied" }),
    arrowhead(points.at(-1), points.at(-2)),
    both && arrowhead(points[0], points[1]),
  );
  const title = `${from} to ${to}: ${counted(count, "message")}${approve ? ", each approved by a person" : ""}`;
  const label = el(
    "span.traffic",
    { key, title, class: look, style: { left: x, top: y } },
    approve && icon("gate"),
    count > 0 && shortNumber(count),
  );
  return { line, label: (approve || count > 0) && label };
}

/**
 * @param {Team} team
 * @param {Box} agents
 */
function summaryOf({ journal }, { instances }) {
  const activities = instances.map((instance) => activityOf(instance, journal));
  const moods = MOODS.filter((mood) => activities.some((activity) => activity.mood === mood));
  if (activities.length < 2) {
    const { mood = "resting", text = "idle" } = activities[0] ?? {};
    return { mood, text: text.replace("a reply from ", ""), activities };
  }
  const counts = moods.map(
    (mood) => `${activities.filter((one) => one.mood === mood).length} ${mood}`,
  );
  return { mood: moods[0] ?? "resting", text: counts.join(", "), activities };
}

/**
 * @param {Team} team
 * @param {Box} node
 */
function insideOf(team, node) {
  const { id, kind, names, instances } = node;
  const mailboxes = (team.info?.mailboxes ?? []).filter(({ name }) => names.includes(name));
  const mail = [...mailboxes, ...instances].reduce((sum, mailbox) => sum + mailbox.mail, 0);
  const badge =
    mail > 0 &&
    el(
      "span.mail",
      { title: `${counted(mail, "message")} queued` },
      icon("mail"),
      shortNumber(mail),
    );
  const alike = names.length > 1 && box("small", ` and ${names.length - 1} alike`);
  const name = box("span.name", id === OTHERS ? counted(names.length, "other agent") : [id, alike]);
  if (kind !== "agent") return { mood: "", children: box("span.title", icon(kind), name, badge) };

  const { mood, text, activities } = summaryOf(team, node);
  const cells = instances.slice(0, MOST_CELLS).map((instance, index) =>
    el("span.cell", {
      class: activities[index]?.mood,
      title: `${instance.name}: ${activities[index]?.text ?? ""}`,
      onClick: (/** @type {Event} */ event) => {
        event.stopPropagation();
        team.inspect({ nodes: [instance.name] });
      },
    }),
  );
  const children = [
    box("span.title", dot(mood), name, team.info?.lead === id && box("small", "lead"), badge),
    el("span.doing", { title: text }, text),
    cells.length > 1 && box("span.cells", cells),
  ];
  return { mood, children };
}

/**
 * @param {Team} team
 * @param {Box} node
 * @param {Point | undefined} centre
 * @param {(point: Point) => void} reveal
 */
function drawBox(team, node, centre, reveal) {
  if (!centre) return null;
  const { id, kind, names, width, height } = node;
  const { mood, children } = insideOf(team, node);
  const chosen = names.includes(agentOf(team.choices.nodes?.[0] ?? ""));
  const props = {
    key: id,
    class: `${kind === "agent" ? "agent" : "place"} ${mood}`,
    style: { left: centre.x - width / 2, top: centre.y - height / 2, width, height },
    "aria-pressed": chosen,
    "data-node": id,
    onClick: () => team.inspect({ nodes: names }),
    onFocus: (/** @type {{target: Element}} */ { target }) => {
      if (target.matches(":focus-visible")) reveal(centre);
    },
  };
  return el("button.node", props, children);
}

/** @param {{team: Team}} props */
export function Graph({ team }) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const frame = useSize(ref);
  const { boxes, arrows, boxOf, narrowed } = diagramOf(team);
  const { layouts, error } = useLayouts({
    boxes: boxes.map(({ id, width, height }) => [id, width, height]),
    arrows: arrows.map(({ from, to }) => [from, to]),
  });
  const layout = layouts?.reduce((best, other) =>
    scaleToFit(other, frame) > 1.1 * scaleToFit(best, frame) ? other : best,
  );
  const { camera, listeners, zoom, reset, reveal } = useViewport(layout ?? frame, frame);

  const awaited = new Set(
    boxes.flatMap(({ id, instances }) =>
      instances
        .flatMap((instance) => waitsOf(instance, team.journal))
        .map(({ on = "" }) => `${id} ${boxOf.get(agentOf(on))?.id ?? ""}`),
    ),
  );
  const drawn = layout ? arrows.map((arrow) => drawArrow(arrow, layout, awaited)) : [];
  const transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
  return el(
    "section.graph.card",
    { ref, tabIndex: 0, "aria-label": "Graph", ...listeners },
    layout
      ? box(
          "div.lens",
          el(
            "div.sheet",
            { style: { transform } },
            el(
              "svg.arrows",
              { "aria-hidden": true },
              drawn.map(({ line }) => line),
            ),
            drawn.map(({ label }) => label),
            boxes.map((node) => drawBox(team, node, layout.centres.get(node.id), reveal)),
          ),
        )
      : (problem(error) ?? box("p.loading", "Laying out…")),
    box(
      "div.legend",
      narrowed && box("strong", "Choose an agent to see its links."),
      ["working", "ready", "blocked", "failed"].map((mood) => box("span", dot(mood), mood)),
    ),
    box(
      "div.zoom",
      iconButton("minus", "Zoom out", () => zoom(1 / 1.3)),
      iconButton("plus", "Zoom in", () => zoom(1.3)),
      iconButton("fit", "Fit", reset),
    ),
  );
}
