// Places boxes with dagre. It is a worker, since a graph with many links takes seconds.

import { Graph, layout } from "../vendor/dagre/dagre.js";

/** @import { Point } from "../vendor/dagre/dagre.js" */

/**
 * @typedef {object} Outline
 * @property {[id: string, width: number, height: number][]} boxes
 * @property {[from: string, to: string][]} arrows
 */

/**
 * @typedef {object} Layout
 * @property {number} width
 * @property {number} height
 * @property {Map<string, Point>} centres
 * @property {Map<string, Point & {points: Point[]}>} paths By "FROM TO", with the label's place.
 */

/**
 * @param {Outline} outline
 * @param {"LR" | "TB"} rankdir
 * @returns {Layout}
 */
function arrange({ boxes, arrows }, rankdir) {
  const graph = new Graph();
  graph.setGraph({ rankdir, nodesep: 28, ranksep: 26, edgesep: 12 });
  // dagre keeps names as keys of plain objects, where "constructor" would be taken.
  for (const [id, width, height] of boxes) graph.setNode(`:${id}`, { width, height });
  for (const [from, to] of arrows) {
    graph.setEdge(`:${from}`, `:${to}`, { width: 30, height: 18, labelpos: "c" });
  }
  layout(graph);
  return {
    width: graph.graph().width,
    height: graph.graph().height,
    centres: new Map(boxes.map(([id]) => [id, graph.node(`:${id}`)])),
    paths: new Map(arrows.map(([from, to]) => [`${from} ${to}`, graph.edge(`:${from}`, `:${to}`)])),
  };
}

// The page takes whichever direction fits it better.
self.onmessage = (/** @type {MessageEvent<Outline>} */ { data }) =>
  self.postMessage([arrange(data, "LR"), arrange(data, "TB")]);
