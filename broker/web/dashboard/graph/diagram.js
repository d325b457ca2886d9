// The boxes and arrows that stand for a topology.

import { agentOf } from "../format.js";

/** @import { Team } from "../team.js" */
/** @import { AgentInfo, NodeKind, Topology } from "../types.js" */

/**
 * @typedef {object} Box
 * @property {string} id
 * @property {NodeKind} kind
 * @property {string[]} names Of the nodes that it stands for.
 * @property {AgentInfo[]} instances
 * @property {number} width
 * @property {number} height
 */

/**
 * All the links between two boxes.
 * @typedef {object} Arrow
 * @property {string} from
 * @property {string} to
 * @property {boolean} both
 * @property {boolean} declared The operator needs no link.
 * @property {boolean} approve
 * @property {number} count
 * @property {number} lastAt
 */

// So many agents with the same links share a box, as replicas do.
const CROWD = 8;
const MOST_OPERATOR_ARROWS = 8;
export const MOST_CELLS = 600;
// A cell and its gap, as in graph.css.
const CELL = 14;

/**
 * @param {Topology} topology
 * @returns {{kind: NodeKind, names: string[]}[]}
 */
function gatherTwins({ nodes, links }) {
  /** @type {Map<string, string[]>} */
  const neighbours = new Map(nodes.map(({ name }) => [name, []]));
  for (const { from, to, approve = false } of links) {
    neighbours.get(agentOf(from))?.push(`>${to} ${String(approve)}`);
    neighbours.get(agentOf(to))?.push(`<${from} ${String(approve)}`);
  }
  /** @type {Map<string, {kind: NodeKind, names: string[]}>} */
  const twins = new Map();
  for (const { name, kind } of nodes) {
    const likeness = kind === "agent" ? `=${neighbours.get(name)?.sort().join() ?? ""}` : name;
    if (!twins.has(likeness)) twins.set(likeness, { kind, names: [] });
    twins.get(likeness)?.names.push(name);
  }
  return [...twins.values()].flatMap(({ kind, names }) =>
    names.length >= CROWD ? [{ kind, names }] : names.map((name) => ({ kind, names: [name] })),
  );
}

/** @param {Pick<Box, "kind" | "names" | "instances">} box */
function sizeOf({ kind, names, instances }) {
  if (kind !== "agent") {
    return { width: Math.min(200, 92 + 7 * (names[0]?.length ?? 0)), height: 34 };
  }
  if (instances.length < 2) return { width: 184, height: 54 };
  const cells = Math.min(instances.length, MOST_CELLS);
  const columns = cells > 200 ? 30 : cells > 36 ? 20 : 12;
  return { width: columns * CELL + 22, height: 58 + Math.ceil(cells / columns) * CELL };
}

/**
 * @param {Team} team
 * @param {Map<string, Box>} boxOf
 */
function arrowsOf({ topology, journal, info }, boxOf) {
  /** @type {Map<string, Arrow>} */
  const arrows = new Map();
  let undeclared = 0;
  /** @type {(source: string, target: string, declared: boolean) => Arrow | undefined} */
  const between = (source, target, declared) => {
    const [from, to] = [source, target].map((name) => boxOf.get(agentOf(name))?.id);
    if (!from || !to) return undefined;
    const known = arrows.get(`${from} ${to}`) ?? arrows.get(`${to} ${from}`);
    if (known) return Object.assign(known, { both: known.both || known.from !== from });
    if (!declared && undeclared++ >= MOST_OPERATOR_ARROWS) return undefined;
    const arrow = { from, to, both: false, declared, approve: false, count: 0, lastAt: 0 };
    arrows.set(`${from} ${to}`, arrow);
    return arrow;
  };
  for (const link of topology.links) {
    const arrow = between(link.from, link.to, true);
    if (arrow && link.approve) arrow.approve = true;
  }
  if (info?.lead) between("operator", info.lead, false);
  for (const [key, { count, at }] of journal.traffic) {
    const [from = "", to = ""] = key.split(" ");
    const arrow = between(from, to, false);
    if (arrow)
      Object.assign(arrow, { count: arrow.count + count, lastAt: Math.max(arrow.lastAt, at) });
  }
  return [...arrows.values()];
}

/** @param {Team} team */
export function diagramOf(team) {
  /** @type {{kind: NodeKind, names: string[]}[]} */
  const groups = [{ kind: "operator", names: ["operator"] }, ...gatherTwins(team.topology)];
  /** @type {Box[]} */
  const boxes = groups.map((group) => ({
    ...group,
    id: group.names[0] ?? "",
    instances: [],
    width: 0,
    height: 0,
  }));
  const boxOf = new Map(boxes.flatMap((box) => box.names.map((name) => [name, box])));
  for (const agent of team.info?.agents ?? [])
    boxOf.get(agentOf(agent.name))?.instances.push(agent);
  for (const box of boxes) Object.assign(box, sizeOf(box));
  const arrows = arrowsOf(team, boxOf);
  if (!arrows.some(({ from, to }) => from === "operator" || to === "operator")) boxes.shift();
  return { boxes, arrows, boxOf };
}
