// Activity over time: a lane for each GPU or rank, all on one axis that zooms.

import { addTooltip, button, element, leftOut, legendEntry, onWidth } from "./dom.js";
import { counted, fixed, readableTime } from "./quantities.js";

/** @import { Chart, Lane } from "./data.js" */
/** @typedef {[from: number, to: number]} Span */

const CHART_STYLES = {
  gpu: {
    title: "GPU",
    total: "busy",
    layers: [
      { label: "compute", color: "#3572b8" },
      { label: "NCCL only", color: "#8e63b8" },
      { label: "copies only", color: "#e09f3e" },
      { label: "not known", color: "#b4b9c1" },
      { label: "other ranks", color: "#a9c7e8" },
    ],
  },
  mpi: { title: "In MPI calls", total: "in MPI", layers: [{ label: "in MPI", color: "#8e63b8" }] },
  cpu: { title: "On the CPU", total: "CPU time", layers: [{ label: "CPU", color: "#3f9a83" }] },
  path: {
    title: "What set the run's pace",
    total: "on the path",
    layers: [
      { label: "host", color: "#3f9a83" },
      { label: "launch", color: "#c8574d" },
      { label: "kernel", color: "#3572b8" },
      { label: "copy", color: "#e09f3e" },
      { label: "comm", color: "#8e63b8" },
      { label: "not known", color: "#b4b9c1" },
    ],
  },
};
const UNKNOWN_LAYER = 3;
const IDLE_COLOR = "#edf0f4";

/** @param {Lane} lane */
function laneLabel({ ranks: [first, last], device, sources }) {
  if (sources === 1) return device === null ? `rank ${first}` : `rank ${first}, GPU ${device}`;
  return first === last ? `rank ${first}, ${sources} GPUs` : `ranks ${first}-${last}`;
}

/**
 * Whether another lane has this one's label but not its GPU, or its GPU but not its label.
 * @type {(chart: Chart, lane: Lane) => boolean}
 */
function needsGpuId(chart, lane) {
  if (lane.device === null || lane.sources > 1) return false;
  return chart.lanes.some(
    (other) => (laneLabel(other) === laneLabel(lane)) !== (other.gpuId === lane.gpuId),
  );
}

/**
 * Each layer's mean level in the bins that a stretch touches. 1 is one source, all of the time.
 * @type {(chart: Chart, lane: Lane, from: number, to: number) => number[]}
 */
function levelsIn(chart, lane, from, to) {
  const [first, last] = [from, to].map((time) => (time - chart.start) / chart.binWidth);
  return lane.layers.map((bins) => {
    let sum = 0;
    for (let bin = Math.max(0, Math.floor(first)); bin < Math.min(bins.length, last); ++bin) {
      sum += bins[bin] * (Math.min(bin + 1, last) - Math.max(bin, first));
    }
    return sum / (last - first) / 1000;
  });
}

/** The level at a lane's top: 1, or more where several threads work at once. @param {Chart} chart */
function topLevel(chart) {
  if (chart.lanes[0].layers.length > 1) return 1;
  const highest = d3.max(chart.lanes, (/** @type {Lane} */ lane) =>
    d3.quantile(lane.layers[0], 0.99),
  );
  return Math.max(1, Math.ceil(highest / 1000 - 0.1));
}

class ChartView {
  /** @type {Span} */
  span = [0, 1];

  /**
   * @param {Chart} chart
   * @param {(span: Span | null) => void} zoom
   */
  constructor(chart, zoom) {
    this.chart = chart;
    this.style = CHART_STYLES[chart.name];
    this.top = topLevel(chart);
    this.laneHeight = Math.max(14, Math.min(56, Math.floor(160 / chart.lanes.length)));
    this.height = this.laneHeight * chart.lanes.length;
    this.canvas = element("canvas", "");
    this.plot = element("div", "plot", this.canvas);
    this.overlay = d3
      .select(this.plot)
      .append("svg")
      .attr("height", this.height + 22);
    this.axis = this.overlay.append("g").attr("transform", `translate(0,${this.height})`);
    this.brushed = this.overlay.append("g").on("dblclick", () => zoom(null));
    this.scale = d3.scaleLinear();
    this.brush = d3.brushX().on("end", (/** @type {{selection: Span | null}} */ { selection }) => {
      if (!selection) return;
      this.brushed.call(this.brush.move, null);
      zoom([this.scale.invert(selection[0]), this.scale.invert(selection[1])]);
    });
    addTooltip(this.plot, (event) => this.describe(event));
    onWidth(this.plot, () => this.draw(this.span));
  }

  view() {
    const { chart, style } = this;
    /** @type {(className: string, label: (lane: Lane) => string) => HTMLElement} */
    const column = (className, label) => {
      const labels = chart.lanes.map((lane) => element("div", "", label(lane)));
      const made = element("div", className, ...labels);
      made.style.lineHeight = `${this.laneHeight}px`;
      return made;
    };
    const legend = style.layers
      .filter((_, layer) => chart.lanes.some((lane) => lane.totals[layer] > 0))
      .map(({ color, label }) => legendEntry(color, label));
    const { sources } = chart.lanes[0];
    const busyLayers = chart.name === "gpu" ? UNKNOWN_LAYER : style.layers.length;
    const noun = chart.name === "gpu" ? "GPUs" : "ranks";
    return element(
      "div",
      `chart chart-${chart.name}`,
      element(
        "div",
        "toolbar",
        element("h3", "", style.title),
        ...(style.layers.length > 1
          ? [...legend, legendEntry(IDLE_COLOR, chart.name === "gpu" ? "idle" : "off the path")]
          : [element("span", "hint", `full height is ${counted(this.top, "thread")} or more`)]),
        element("span", "hint last", style.total),
      ),
      element(
        "div",
        "lanes",
        column("lane-names", laneLabel),
        this.plot,
        column("lane-totals", (lane) => readableTime(d3.sum(lane.totals.slice(0, busyLayers)))),
      ),
      sources > 1 &&
        leftOut(
          `Single ${noun} are left out: a lane shows the mean of up to ${sources}, and their total time.`,
        ),
    );
  }

  /** @param {Span} span */
  draw(span) {
    this.span = span;
    const width = this.plot.clientWidth;
    if (width === 0) return;
    this.scale.domain(span).range([0, width]);
    const ticks = Math.max(2, width / 110);
    const seconds = d3.scaleLinear(
      span.map((time) => time / 1e9),
      [0, width],
    );
    const format = seconds.tickFormat(ticks);
    const axis = d3.axisBottom(seconds).ticks(ticks).tickSizeOuter(0);
    this.axis.call(axis.tickFormat((/** @type {number} */ time) => `${format(time)} s`));
    this.brush.extent([
      [0, 0],
      [width, this.height],
    ]);
    this.brushed.call(this.brush);

    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(this.height * devicePixelRatio);
    this.canvas.style.height = `${this.height}px`;
    this.chart.lanes.forEach((lane, index) => {
      this.drawLane(lane, index);
    });
  }

  /** @type {(lane: Lane, index: number) => void} */
  drawLane(lane, index) {
    const context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    const timeAt = d3.scaleLinear([0, this.canvas.width], this.span);
    const height = (this.laneHeight - (this.laneHeight > 20 ? 6 : 2)) * devicePixelRatio;
    const bottom = Math.round((index + 0.5) * this.laneHeight * devicePixelRatio + height / 2);
    for (let x = 0; x < this.canvas.width; ++x) {
      const [from, to] = [timeAt(x), timeAt(x + 1)];
      if (to < lane.start || from > lane.end) continue;
      context.fillStyle = IDLE_COLOR;
      context.fillRect(x, bottom - height, 1, height);
      let used = 0;
      levelsIn(this.chart, lane, from, to).forEach((level, layer) => {
        const part = Math.min(height - used, (height * level) / this.top);
        used += part;
        context.fillStyle = this.style.layers[layer].color;
        context.fillRect(x, bottom - used, 1, part);
      });
    }
  }

  /** @param {MouseEvent} event */
  describe(event) {
    const [x, y] = d3.pointer(event, this.plot);
    const lane = this.chart.lanes[Math.floor(y / this.laneHeight)];
    const [from, to] = [this.scale.invert(x), this.scale.invert(x + 1)];
    if (!lane || to < lane.start || from > lane.end) return null;
    const width = readableTime(Math.max(to - from, this.chart.binWidth));
    return [
      element("strong", "", `${laneLabel(lane)}, ${width} at ${(from / 1e9).toFixed(4)} s`),
      needsGpuId(this.chart, lane) && lane.gpuId,
      ...levelsIn(this.chart, lane, from, to).map(
        (level, layer) =>
          (level > 0 || layer === 0) &&
          `${this.style.layers[layer].label} ${fixed(100 * level, 0)}%`,
      ),
    ];
  }
}

/**
 * The cards of the critical path and of all other charts, which zoom together.
 * @param {Chart[]} charts
 */
export function activityViews(charts) {
  if (charts.length === 0) return [[], []];
  const lanes = charts.flatMap((chart) => chart.lanes);
  /** @type {Span} */
  const whole = [
    Math.min(...lanes.map((lane) => lane.start)),
    Math.max(...lanes.map((lane) => lane.end)),
  ];
  const finest = Math.min(...charts.map((chart) => chart.binWidth));
  const resets = [0, 1].map(() => button("Reset zoom", () => zoom(null)));
  const views = charts.map((chart) => new ChartView(chart, zoom));

  /** @param {Span | null} span */
  function zoom(span) {
    for (const reset of resets) reset.disabled = !span;
    const [from, to] = span ?? whole;
    for (const view of views) view.draw([from, Math.max(to, from + 8 * finest)]);
  }

  zoom(null);
  return [true, false].map((isPath, index) => {
    const own = views.filter(({ chart }) => (chart.name === "path") === isPath);
    if (own.length === 0) return [];
    const widths = [...new Set(own.map(({ chart }) => readableTime(chart.binWidth)))].join(" and ");
    const hint = element("span", "hint", `Drag to zoom. Time is averaged over bins of ${widths}.`);
    const toolbar = element("div", "toolbar", hint, element("span", "last", resets[index]));
    return [element("div", "card", ...own.map((view) => view.view()), toolbar)];
  });
}
