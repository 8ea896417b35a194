// Histograms on a logarithmic axis.

import { addTooltip, cellOf, codeName, element, leftOut, onWidth } from "./dom.js";
import { counted, readableBytes, readableCount, readableTime } from "./quantities.js";

/** @import { Bin, Cell, Code, Report, Table } from "./data.js" */

const HISTOGRAMS_OF_A_TABLE = 6;
const BARS_HEIGHT = 72;

/**
 * @param {Bin[]} bins
 * @param {(value: number) => string} readable
 * @param {string} noun What is counted.
 * @param {number} doublings The least that the axis spans, so that a lone bin is still a bar.
 */
export function histogramView(bins, readable, noun, doublings = 2) {
  // Bins differ in width, so it is a bar's area that shows its count.
  const position = (/** @type {number} */ value) => Math.log2(Math.max(value, 0.5));
  const density = (/** @type {Bin} */ [from, to, count]) => count / (position(to) - position(from));
  const domain = [position(bins[0][0]), position(bins[bins.length - 1][1])];
  const margin = Math.max(0, doublings - (domain[1] - domain[0])) / 2;
  const x = d3.scaleLinear().domain([domain[0] - margin, domain[1] + margin]);
  const y = d3.scaleLinear([0, d3.max(bins, density)], [0, BARS_HEIGHT]);
  const height = (/** @type {Bin} */ bin) => Math.max(2, y(density(bin)));

  const view = element("div", "histogram");
  const svg = d3
    .select(view)
    .append("svg")
    .attr("height", BARS_HEIGHT + 22);
  const bars = svg.selectAll("rect").data(bins).join("rect");
  const axis = svg.append("g").attr("transform", `translate(0,${BARS_HEIGHT})`);
  onWidth(view, (width) => {
    x.range([20, width - 20]);
    bars
      .attr("x", (/** @type {Bin} */ [from]) => x(position(from)))
      .attr("width", (/** @type {Bin} */ [from, to]) =>
        Math.max(1, x(position(to)) - x(position(from)) - 1),
      )
      .attr("y", (/** @type {Bin} */ bin) => BARS_HEIGHT - height(bin))
      .attr("height", height);
    /** @type {number[]} */
    const ticks = [];
    for (const edge of bins.flatMap((bin) => bin.slice(0, 2))) {
      const previous = ticks.at(-1);
      if (previous === undefined || x(position(edge)) - x(position(previous)) > 52)
        ticks.push(edge);
    }
    const label = (/** @type {number} */ _, /** @type {number} */ index) => readable(ticks[index]);
    axis.call(d3.axisBottom(x).tickValues(ticks.map(position)).tickFormat(label).tickSizeOuter(0));
  });
  addTooltip(view, (event) => {
    const at = x.invert(d3.pointer(event, view)[0]);
    const bin = bins.find(([from, to]) => position(from) <= at && at < position(to));
    return bin ? [`${counted(bin[2], noun)} of ${readable(bin[0])} to ${readable(bin[1])}`] : null;
  });
  return view;
}

/** @type {(table: Table, row: Cell[]) => HTMLElement | null} */
function durationsFigure(table, row) {
  const cell = (/** @type {string} */ name) => cellOf(table, row, name);
  const bins = /** @type {Bin[] | null} */ (cell("histogram"));
  if (!bins?.length) return null;
  // The columns before the statistics tell the rows apart.
  const keys = table.columns.slice(
    0,
    table.columns.findIndex((column) => column.name === "count"),
  );
  const caption = keys.flatMap(({ name, unit }, index) => {
    const key = row[index];
    if (key === null || (name === "host_memory" && key === "none")) return [];
    const isName = unit === "code" || unit === "text";
    return [isName ? codeName(/** @type {Code} */ (key)) : `${name} ${key}`, " "];
  });
  const [count, median, total] = ["count", "median_ns", "total_ns"].map((name) =>
    Number(cell(name)),
  );
  const facts = `${readableCount(count)} in ${readableTime(total)}, median ${readableTime(median)}`;
  return element(
    "figure",
    "",
    element("figcaption", "", ...caption),
    element("p", "hint", facts),
    histogramView(bins, readableTime, table.name === "mpi" ? "call" : "operation"),
  );
}

/** @type {(name: string, title: string, figures: (HTMLElement | null)[], note?: string) => HTMLElement} */
const histogramCard = (name, title, figures, note) =>
  element(
    "div",
    `card histograms-${name}`,
    element("h3", "", title),
    element("div", "figures", ...figures),
    note && leftOut(note),
  );

/** @param {Report} report */
export function histogramsView(report) {
  const cards = [];
  for (const [name, title] of [
    ["kernels", "Kernel durations"],
    ["memcpy", "Copy and memset durations"],
    ["mpi", "Durations of MPI and NCCL calls"],
  ]) {
    const table = report.tables.find((candidate) => candidate.name === name);
    if (!table) continue;
    const rows = table.rows.slice(0, HISTOGRAMS_OF_A_TABLE);
    const all = table.rows.length + table.omittedRows;
    const note = `The first ${rows.length} of ${readableCount(all)}. Click a row of the table for its histogram.`;
    const figures = rows.map((row) => durationsFigure(table, row));
    cards.push(histogramCard(name, title, figures, all > rows.length ? note : ""));
    if (name !== "memcpy") continue;
    const sizes = report.copySizes.map(({ kind, bins }) =>
      element(
        "figure",
        "",
        element("figcaption", "", codeName(kind)),
        element(
          "p",
          "hint",
          counted(
            d3.sum(bins, (/** @type {Bin} */ bin) => bin[2]),
            "operation",
          ),
        ),
        histogramView(bins, readableBytes, "operation", 10),
      ),
    );
    cards.push(histogramCard("sizes", "Copy and memset sizes", sizes));
  }
  return cards;
}
