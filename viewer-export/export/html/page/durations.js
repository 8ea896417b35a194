// The durations of requests or of steps over time. A click on one opens it.

import { addTooltip, cellOf, codeName, element, leftOut, legendEntry, onWidth } from "./dom.js";
import { counted, percentOf, readableTime } from "./quantities.js";

/** @import { Cell, Code, Latencies, Table } from "./data.js" */
/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Dot
 * @property {number} start
 * @property {number} duration
 * @property {string} kind One of DOT_COLORS.
 * @property {string} label
 * @property {() => Child[]} details
 */

const PLOT_HEIGHT = 180;
const AXIS_WIDTH = 58;
const CLICK_REACH = 14; // In pixels.
/** @type {Record<string, string>} */
const DOT_COLORS = {
  steady: "#3572b8",
  "warm-up": "#8d96a3",
  slow: "#c8574d",
  "held up by another": "#e09f3e",
};
const REQUEST_PARTS = [
  ["work_ns", "work", "#3f9a83"],
  ["queue_ns", "queueing", "#e09f3e"],
  ["event_loop_ns", "waiting for the event loop", "#8e63b8"],
  ["lock_ns", "waiting for a lock", "#c8574d"],
  ["gil_ns", "waiting for the GIL", "#3572b8"],
  ["await_ns", "awaiting something else", "#8d96a3"],
];

/**
 * @param {Dot[]} dots The longest of the slow ones is open at first.
 * @param {Latencies["cells"]} crowd Drawn behind the dots.
 * @param {[label: string, duration: number][]} levels
 */
function durationPlot(dots, crowd, levels) {
  const all = [...dots.map((dot) => [dot.start, dot.duration]), ...crowd];
  const [first, last] = d3.extent(all, (/** @type {number[]} */ [start]) => start / 1e9);
  const [least, most] = d3.extent(all, (/** @type {number[]} */ [, duration]) => duration);
  const isWide = most > 10 * least;
  const x = d3.scaleLinear().domain([first, last]);
  const y = isWide
    ? d3.scaleLog([Math.max(1, least) / 1.3, most * 1.3], [PLOT_HEIGHT, 4]).clamp(true)
    : d3.scaleLinear([0, most * 1.1], [PLOT_HEIGHT, 4]);
  const plot = element("div", "durations");
  const details = element("div", "chosen");
  const svg = d3
    .select(plot)
    .append("svg")
    .attr("height", PLOT_HEIGHT + 22);
  const fullest = d3.max(crowd, (/** @type {number[]} */ cell) => cell[2]);
  const cells = svg
    .append("g")
    .attr("fill", DOT_COLORS.steady)
    .selectAll("rect")
    .data(crowd)
    .join("rect")
    .attr("y", (/** @type {number[]} */ cell) => y(cell[1]) - 1.5)
    .attr("width", 3)
    .attr("height", 3)
    .attr("opacity", (/** @type {number[]} */ cell) => 0.35 + 0.65 * Math.sqrt(cell[2] / fullest));
  const lines = svg
    .selectAll(".level")
    .data(levels)
    .join("g")
    .attr("class", "level")
    .attr("transform", (/** @type {[string, number]} */ level) => `translate(0,${y(level[1])})`);
  lines.append("line").attr("x1", AXIS_WIDTH);
  lines
    .append("text")
    .attr("y", 4)
    .text((/** @type {[string, number]} */ [label]) => label);
  const circles = svg
    .selectAll("circle")
    .data(dots)
    .join("circle")
    .attr("r", (/** @type {Dot} */ dot) => (dot.kind === "steady" && dots.length > 100 ? 2 : 4))
    .attr("cy", (/** @type {Dot} */ dot) => y(dot.duration))
    .attr("fill", (/** @type {Dot} */ dot) => DOT_COLORS[dot.kind]);
  const ticks = isWide ? y.ticks(4).filter(y.tickFormat(4, () => "shown")) : y.ticks(4);
  svg
    .append("g")
    .attr("transform", `translate(${AXIS_WIDTH},0)`)
    .call(d3.axisLeft(y).tickValues(ticks).tickFormat(readableTime).tickSizeOuter(0));
  const axis = svg.append("g").attr("transform", `translate(0,${PLOT_HEIGHT})`);

  onWidth(plot, (width) => {
    const right = width - 44;
    x.range([AXIS_WIDTH + 10, right - 6]);
    cells.attr("x", (/** @type {number[]} */ [start]) => x(start / 1e9) - 1.5);
    circles.attr("cx", (/** @type {Dot} */ dot) => x(dot.start / 1e9));
    lines.select("line").attr("x2", right);
    lines.select("text").attr("x", right + 4);
    const count = Math.max(2, width / 110);
    const label = (/** @type {number} */ time) => `${x.tickFormat(count)(time)} s`;
    axis.call(d3.axisBottom(x).ticks(count).tickFormat(label).tickSizeOuter(0));
  });

  /** @type {(event: MouseEvent) => Dot | undefined} */
  const dotAt = (event) => {
    const [left, top] = d3.pointer(event, plot);
    const distance = (/** @type {Dot} */ dot) =>
      Math.hypot(x(dot.start / 1e9) - left, y(dot.duration) - top);
    const nearest = d3.least(dots, distance);
    return nearest && distance(nearest) <= CLICK_REACH ? nearest : undefined;
  };
  /** @param {Dot | undefined} dot */
  const open = (dot) => {
    if (!dot) return;
    circles.classed("open", (/** @type {Dot} */ other) => other === dot);
    const heading = element("strong", "", `${dot.label}: ${readableTime(dot.duration)}`);
    const time = `, from ${(dot.start / 1e9).toFixed(3)} s`;
    details.replaceChildren(element("div", "", element("p", "", heading, time), ...dot.details()));
  };
  plot.addEventListener("click", (event) => open(dotAt(event)));
  addTooltip(plot, (event) => {
    const dot = dotAt(event);
    return dot ? [`${dot.label}: ${readableTime(dot.duration)}`] : null;
  });
  const unusual = dots.filter(({ kind }) => kind !== "steady" && kind !== "warm-up");
  open(d3.greatest(unusual, (/** @type {Dot} */ dot) => dot.duration));
  return [plot, details];
}

/** @type {(title: string, kinds: string[], hint: string, parts: Child[]) => HTMLElement} */
function durationsCard(title, kinds, hint, parts) {
  const legend = Object.entries(DOT_COLORS)
    .filter(([kind]) => kinds.includes(kind))
    .map(([kind, color]) => legendEntry(color, kind));
  const heading = element("h3", "", title);
  return element(
    "div",
    "card",
    element("div", "toolbar", heading, ...legend, element("span", "hint last", hint)),
    ...parts,
  );
}

/** @type {(site: Cell) => Child[]} */
const atSite = (site) => (site ? [" at ", codeName(/** @type {Code} */ (site))] : []);

/** @type {(value: (name: string) => Cell) => Child[]} */
function requestDetails(value) {
  const duration = Number(value("duration_ns"));
  const parts = REQUEST_PARTS.filter(([name]) => Number(value(name)) > 0);
  const bar = parts.map(([name, , color]) => {
    const part = element("i", "");
    part.style.cssText = `flex: ${Number(value(name)) / duration}; background: ${color}`;
    return part;
  });
  const legend = parts.map(([name, label, color]) => {
    const time = Number(value(name));
    return legendEntry(color, `${label} ${readableTime(time)} (${percentOf(time, duration)})`);
  });
  const [state, culprit] = [value("state"), value("caused_by")];
  return [
    element("div", "split", ...bar),
    element("div", "toolbar", ...legend),
    element(
      "p",
      "",
      `It took ${readableTime(Number(value("extra_ns")))} longer than the median`,
      ...(state ? [", mostly in the state ", element("code", "", String(state))] : []),
      ...atSite(value("site")),
      culprit === null ? "." : `. The request with the payload ${culprit} held it up.`,
    ),
  ];
}

/**
 * @param {Latencies | null} latencies
 * @param {Table | undefined} tail
 */
export function requestsView(latencies, tail) {
  if (!latencies) return [];
  const dots = (tail?.rows ?? []).map((row) => {
    const value = (/** @type {string} */ name) =>
      cellOf(/** @type {Table} */ (tail), row, name) ?? null;
    const id = value("payload") === null ? `number ${value("number")}` : value("payload");
    return {
      start: Number(value("start_ns")),
      duration: Number(value("duration_ns")),
      kind: value("caused_by") === null ? "slow" : "held up by another",
      label: `${latencies.name} ${id}`,
      details: () => requestDetails(value),
    };
  });
  return [
    durationsCard(
      `Latency of ${counted(latencies.count, "request")}`,
      dots.map(({ kind }) => kind),
      dots.length > 0 ? "Click a slow request to open it." : "",
      durationPlot(dots, latencies.cells, [
        ["p50", latencies.median],
        ["p99", latencies.p99],
      ]),
    ),
  ];
}

/** @type {(value: (name: string) => Cell) => Child[]} */
function stepDetails(value) {
  const times = [
    ["gpu_ns", "GPU busy"],
    ["idle_ns", "GPU idle"],
    ["exposed_comm_ns", "exposed communication"],
    ["wait_ns", "waiting for other ranks"],
  ]
    .filter(([name]) => value(name))
    .map(([name, label]) => `${label} ${readableTime(Number(value(name)))}`);
  const extra = readableTime(Number(value("extra_ns")));
  return [
    times.length > 0 && element("p", "", times.join(", ")),
    value("extra_ns") !== null &&
      element(
        "p",
        "",
        `Rank ${value("rank")} spent ${extra} longer than usual`,
        ...atSite(value("site")),
        ".",
      ),
  ];
}

/** @param {Table | undefined} steps */
export function stepsView(steps) {
  if (!steps || steps.rows.length < 2) return [];
  const dots = steps.rows.map((row) => {
    const value = (/** @type {string} */ name) => cellOf(steps, row, name) ?? null;
    const phase = String(value("phase"));
    return {
      start: Number(value("start_ns")),
      duration: Number(value("duration_ns")),
      kind: phase in DOT_COLORS ? phase : "steady",
      label: `step ${value("step")}`,
      details: () => stepDetails(value),
    };
  });
  const kinds = dots.map(({ kind }) => kind);
  const hint = "Click a step to open it.";
  const parts = [
    ...durationPlot(dots, [], []),
    steps.omittedRows > 0 &&
      leftOut(`${counted(steps.omittedRows, "step")} left out. Unusual ones are the last to go.`),
  ];
  return [durationsCard("Duration of each step", kinds, hint, parts)];
}
