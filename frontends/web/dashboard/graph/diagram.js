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
// More boxes than this cannot be read at once, so one is shown with its neighbours.
const MOST_BOXES = 24;
const MOST_NEIGHBOURS = 6;
/** The id of the box that then holds all the other agents. */
export const OTHERS = "(others)";
const MOST_OPERATOR_ARROWS = 8;
export const MOST_CELLS = 600;
// A cell and its gap, as in graph.css.
const CELL = 14;

/** @typedef {{kind: NodeKind, names: string[], id?: string}} Group */

/**
 * @param {Topology} topology
 * @returns {Group[]}
 */
function gatherTwins({ nodes, links }) {
  /** @type {Map<string, string[]>} */
  const neighbours = new Map(nodes.map(({ name }) => [name, []]));
  for (const { from, to, approve = false } of links) {
    neighbours.get(agentOf(from))?.push(`>${to} ${String(approve)}`);
    neighbours.get(agentOf(to))?.push(`<${from} ${String(approve)}`);
  }
  /** @type {Map<string, Group>} */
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

/**
 * @param {Group[]} groups
 * @param {Topology} topology
 * @param {string} name
 * @returns {Group[]}
 */
function narrowTo(groups, { links }, name) {
  const groupOf = new Map(groups.flatMap((group) => group.names.map((one) => [one, group])));
  const centre = groupOf.get(name) ?? groups[0];
  const kept = new Set([centre]);
  for (const { from, to } of links) {
    const ends = [from, to].map((end) => groupOf.get(agentOf(end)));
    if (!ends.includes(centre) || kept.size > MOST_NEIGHBOURS) continue;
    for (const end of ends) kept.add(end);
  }
  const others = groups.filter((group) => group.kind === "agent" && !kept.has(group));
  const near = groups.filter((group) => kept.has(group));
  if (!others.length) return near;
  return [...near, { kind: "agent", id: OTHERS, names: others.flatMap(({ names }) => names) }];
}

/** @param {Pick<Box, "kind" | "names" | "instances">} box */
function sizeOf({ kind, names, instances }) {
  const lettering = 7 * (names[0]?.length ?? 0);
  if (kind !== "agent") {
    return { width: Math.min(220, 76 + lettering), height: 34 };
  }
  if (instances.length < 2)
    return { width: Math.min(240, Math.max(152, 84 + lettering)), height: 54 };
  const cells = Math.min(instances.length, MOST_CELLS);
  const columns = cells > 100 ? 30 : cells > 30 || names.length > 1 ? 20 : 10;
  return {
    width: Math.max(columns * CELL + 22, Math.min(240, 84 + lettering)),
    height: 58 + Math.ceil(cells / columns) * CELL,
  };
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
    if (!from || !to || (from === OTHERS && to === OTHERS)) return undefined;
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
  const { topology, choices, info } = team;
  const all = gatherTwins(topology);
  const narrowed = all.length > MOST_BOXES;
  const shown = narrowed ? narrowTo(all, topology, choices.centre || (info?.lead ?? "")) : all;
  /** @type {Group[]} */
  const groups = [{ kind: "operator", names: ["operator"] }, ...shown];
  /** @type {Box[]} */
  const boxes = groups.map((group) => ({
    ...group,
    id: group.id ?? group.names[0] ?? "",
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
  return { boxes, arrows, boxOf, narrowed };
}
