// Flame graphs, drawn by d3-flame-graph with the outermost function on top.

import {
  addTooltip,
  button,
  element,
  leftOut,
  legendEntry,
  onWidth,
  searchBox,
  shortName,
  wholeName,
} from "./dom.js";
import { counted, percentOf, readableTime } from "./quantities.js";

/** @import { FlameGraph } from "./data.js" */
/**
 * @typedef {object} Frame
 * @property {string} name As it is drawn.
 * @property {string} whole
 * @property {number} value
 * @property {keyof typeof FRAME_COLORS} kind
 * @property {[place: string, time: number][]} lines
 * @property {Frame[]} children
 */
/** @typedef {{data: Frame, depth: number, highlight?: boolean}} DrawnFrame */

const FLAME_TITLES = {
  gpu: "GPU time by launch stack",
  mpi: "Time in MPI and NCCL by call stack",
  wall: "Wall time by stack and state, without parked threads",
  cpu: "CPU time by sampled stack",
};
const FRAME_COLORS = {
  user: "#f6cf94",
  library: "#dbe1e9",
  gpu: "#aecbee",
  mpi: "#d5c2ea",
  wall: "#bfe0c3",
  omitted: "#f1f2f4",
};
const LEAF_LEGENDS = { gpu: "GPU work", mpi: "calls", wall: "states" };
const MATCH_COLOR = "#f58fb8";

/** @param {FlameGraph} graph */
function framesOf(graph) {
  /** @type {Frame[]} */
  const frames = [];
  for (const [parent, name, value, omitted, isUserCode, lines] of graph.nodes) {
    const code = frames.length === 0 ? "all" : graph.names[name];
    /** @type {Frame} */
    const frame = {
      name: shortName(code) || "[unnamed]",
      whole: wholeName(code),
      value,
      kind: isUserCode ? "user" : "library",
      lines: lines.map(([place, time]) => [wholeName(graph.names[place]), time]),
      children: [],
    };
    if (omitted > 0) {
      frame.children.push({
        name: "[left out]",
        whole: "[left out]",
        value: omitted,
        kind: "omitted",
        lines: [],
        children: [],
      });
    }
    frames[parent]?.children.push(frame);
    frames.push(frame);
  }
  for (const frame of frames) {
    if (graph.name !== "cpu" && frame.children.length === 0) frame.kind = graph.name;
  }
  return frames[0];
}

/** @type {(frame: Frame, whole: number) => (HTMLElement | string | false)[]} */
function describeFrame(frame, whole) {
  const lines = frame.lines.map(([place, time]) => `${place} (${percentOf(time, frame.value)})`);
  return [
    element("code", "", frame.whole),
    element("strong", "", `${readableTime(frame.value)}, ${percentOf(frame.value, whole)} of all`),
    lines.length > 0 && element("code", "place", lines.join(", ")),
  ];
}

/** @param {FlameGraph} graph */
export function flameView(graph) {
  const root = framesOf(graph);
  const canvas = element("div", "flame-canvas");
  const found = element("output", "hint");
  const chosen = element("div", "chosen");
  const chart = flamegraph()
    .inverted(true)
    .cellHeight(20)
    .minFrameSize(2)
    .transitionDuration(0)
    .resetHeightOnZoom(true)
    .sort((/** @type {DrawnFrame} */ a, /** @type {DrawnFrame} */ b) => b.data.value - a.data.value)
    .tooltip(Object.assign(() => {}, { show() {}, hide() {} })) // Ours takes its place.
    .setColorMapper((/** @type {DrawnFrame} */ drawn) =>
      drawn.highlight ? MATCH_COLOR : FRAME_COLORS[drawn.data.kind],
    )
    // C++ names are full of what a regular expression would take for syntax.
    .setSearchMatch(
      (/** @type {DrawnFrame} */ drawn, /** @type {string} */ text) =>
        text !== "" && drawn.depth > 0 && drawn.data.whole.toLowerCase().includes(text),
    )
    .setSearchHandler((/** @type {DrawnFrame[]} */ matches) => {
      found.value = search.value && describeMatches(matches);
    })
    .onClick((/** @type {DrawnFrame} */ drawn) => {
      reset.disabled = drawn.depth === 0;
      const lines = drawn.depth === 0 ? [] : describeFrame(drawn.data, root.value);
      chosen.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
    });
  const search = searchBox("Search functions", (text) => chart.search(text));
  const reset = button("Reset zoom", () => chart.resetZoom());
  reset.disabled = true;

  /** A match inside another counts once. @param {DrawnFrame[]} matches */
  function describeMatches(matches) {
    const matching = new Set(matches.map((drawn) => drawn.data));
    /** @type {(frame: Frame) => number} */
    const timeIn = (frame) => (matching.has(frame) ? frame.value : d3.sum(frame.children, timeIn));
    const time = timeIn(root);
    return `${counted(matches.length, "frame")}: ${readableTime(time)}, ${percentOf(time, root.value)}`;
  }

  let isDrawn = false;
  onWidth(canvas, (width) => {
    chart.width(width);
    if (isDrawn) chart.update();
    else d3.select(canvas).datum(root).call(chart);
    isDrawn = true;
  });
  addTooltip(canvas, (event) => {
    const target = /** @type {Element} */ (event.target).closest("g.frame");
    return target && describeFrame(d3.select(target).datum().data, root.value);
  });

  return element(
    "div",
    `card flame flame-${graph.name}`,
    element(
      "div",
      "toolbar",
      element("h3", "", `${FLAME_TITLES[graph.name]}: ${readableTime(root.value)}`),
      element("span", "last", found, search, reset),
    ),
    element("div", "flame-scroller", canvas),
    chosen,
    element(
      "div",
      "toolbar",
      legendEntry(FRAME_COLORS.user, "the program's code"),
      legendEntry(FRAME_COLORS.library, "libraries"),
      graph.name !== "cpu" && legendEntry(FRAME_COLORS[graph.name], LEAF_LEGENDS[graph.name]),
      element("span", "hint last", "Click a frame to zoom in and see its source lines."),
    ),
    graph.omittedNodes > 0 &&
      leftOut(
        `${counted(graph.omittedNodes, "small or deep frame")} left out, also of searches. ` +
          "Their time shows as [left out].",
      ),
  );
}
