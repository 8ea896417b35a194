// Who talks to whom, and who waits for whom.

import { addTooltip, element, onWidth } from "./dom.js";
import { percentOf, readableBytes, readableTime } from "./quantities.js";

/** @import { RankMatrix } from "./data.js" */

const MATRIX_MARGIN = 56;
const LARGEST_MATRIX = 384;
const LARGEST_MATRIX_CELL = 40;

const MATRIX_KINDS = {
  bytes: {
    title: "Who talks to whom",
    axes: ["from rank", "to rank"],
    hint: "Bytes of messages, one-sided calls and neighbourhood collectives.",
    color: "#3572b8",
    /** @type {(from: string, to: string, amount: number) => string} */
    describe: (from, to, amount) => `${readableBytes(amount)} from ${from} to ${to}`,
  },
  waits: {
    title: "Who waits for whom",
    axes: ["waiting rank", "awaited rank"],
    hint: "A dark column is a rank that keeps many waiting.",
    color: "#b8481f",
    /** @type {(from: string, to: string, amount: number) => string} */
    describe: (from, to, amount) => `${from} waited ${readableTime(amount)} for ${to}`,
  },
};

/** @param {RankMatrix} matrix */
export function rankMatrixView({ name, ranks, ranksPerCell, cells }) {
  /** @typedef {RankMatrix["cells"][number]} Block */
  const { title, axes, hint, color, describe } = MATRIX_KINDS[name];
  const side = Math.ceil(ranks / ranksPerCell);
  const whole = d3.sum(cells, (/** @type {Block} */ block) => block[2]);
  const most = d3.max(cells, (/** @type {Block} */ block) => block[2]);
  const shade = d3.scaleLinear([0, most], ["#eef0f3", color]);
  const ranksAt = (/** @type {number} */ index) => {
    const [first, last] = [index * ranksPerCell, Math.min(ranks, (index + 1) * ranksPerCell) - 1];
    return first === last ? `rank ${first}` : `ranks ${first}-${last}`;
  };

  const view = element("div", "matrix");
  const svg = d3.select(view).append("svg");
  const plot = svg.append("g").attr("transform", `translate(${MATRIX_MARGIN},${MATRIX_MARGIN})`);
  const frame = plot.append("rect").attr("class", "frame");
  const blocks = plot.append("g").selectAll("rect").data(cells).join("rect");
  blocks.attr("fill", (/** @type {Block} */ block) => shade(block[2]));
  const [left, top] = [plot.append("g"), plot.append("g")];
  const [rowsLabel, columnsLabel] = axes.map((text) => plot.append("text").text(text));
  let step = 1;
  onWidth(view, (width) => {
    const room = Math.min(width - MATRIX_MARGIN - 12, LARGEST_MATRIX);
    step = Math.max(1, Math.min(LARGEST_MATRIX_CELL, Math.floor(room / side)));
    const size = step * side;
    svg.attr("width", size + MATRIX_MARGIN + 40).attr("height", size + MATRIX_MARGIN + 8);
    frame.attr("width", size).attr("height", size);
    blocks
      .attr("y", (/** @type {Block} */ [row]) => row * step)
      .attr("x", (/** @type {Block} */ [, column]) => column * step)
      .attr("width", step)
      .attr("height", step);
    const place = d3.scaleLinear([-0.5, side - 0.5], [0, size]);
    const ticks = d3.range(0, side, 2 ** Math.max(0, Math.ceil(Math.log2(32 / step))));
    const label = (/** @type {number} */ index) => `${index * ranksPerCell}`;
    left.call(d3.axisLeft(place).tickValues(ticks).tickFormat(label).tickSizeOuter(0));
    top.call(d3.axisTop(place).tickValues(ticks).tickFormat(label).tickSizeOuter(0));
    rowsLabel.attr("transform", `translate(-42,${size / 2}) rotate(-90)`);
    columnsLabel.attr("transform", `translate(${size / 2},-28)`);
  });
  addTooltip(view, (event) => {
    const [x, y] = d3.pointer(event, plot.node());
    const block = cells.find(
      ([row, column]) => row === Math.floor(y / step) && column === Math.floor(x / step),
    );
    if (!block) return null;
    const [row, column, total, from, to, largest] = block;
    return [
      `${describe(ranksAt(row), ranksAt(column), total)} (${percentOf(total, whole)})`,
      ranksPerCell > 1 && `Most: ${describe(`rank ${from}`, `rank ${to}`, largest)}`,
    ];
  });

  const [, , , from, to, largest] = d3.greatest(cells, (/** @type {Block} */ block) => block[5]);
  return element(
    "div",
    `card matrix-${name}`,
    element("h3", "", title),
    element("p", "hint", hint, ranksPerCell > 1 && ` A cell is ${ranksPerCell} ranks on a side.`),
    view,
    element("p", "", `Most: ${describe(`rank ${from}`, `rank ${to}`, largest)}.`),
  );
}
