// What html.cc writes into the page. Times are nanoseconds.

/** The name of code: as it is, or whole and then shortened. */
export type Code = string | [whole: string, short: string];
/** `to` is exclusive. */
export type Bin = [from: number, to: number, count: number];
/** In a column of numbers, a string is an integer of 2^53 or more. */
export type Cell = null | number | Code | Bin[];

export interface Column {
  name: string;
  heading: string;
  unit: string;
  hidden: boolean;
  hiddenIfBlank: boolean;
  /** Those with the highest value are the first to go for lack of room. */
  lesser: number;
}

export interface Table {
  name: string;
  title: string;
  holdsFindings: boolean;
  /** For each finding, its saving in words. */
  savings?: string[];
  columns: Column[];
  rows: Cell[][];
  omittedRows: number;
  footnote: string;
  /** If there is one, it is shown in place of the rows. */
  outline: [indent: number, words: string, code: Code][];
  omittedLines: number;
}

export interface Cost {
  time: number;
  what: string;
  isIdle: boolean;
  code: Code;
  /** Where most of the time is spent or asked for, if that is known. */
  site: Code;
  causeWhat: string;
  causeCode: Code;
  siteShare: number;
}

export interface VerdictSection {
  headline: string;
  whole: number;
  costs: Cost[];
}

export type Subject = "gpu" | "mpi" | "cpu";

export interface Lane {
  ranks: [first: number, last: number];
  device: number | null;
  /** Tells GPUs with the same number apart. Empty in the other charts. */
  gpuId: string;
  /** The number of GPUs or ranks that share the lane. */
  sources: number;
  start: number;
  end: number;
  /** For each layer, its time summed over the sources. */
  totals: number[];
  /** For each layer and bin, thousandths of the bin's width, averaged over the sources. */
  layers: number[][];
}

export interface Chart {
  name: Subject | "path";
  start: number;
  binWidth: number;
  lanes: Lane[];
}

export interface FlameGraph {
  name: Subject | "wall";
  /** The root is first, and a parent precedes its children. Names are indices into `names`. */
  nodes: [
    parent: number,
    name: number,
    time: number,
    timeOfOmittedChildren: number,
    isUserCode: 0 | 1,
    lines: [place: number, time: number][],
  ][];
  names: Code[];
  omittedNodes: number;
}

export interface RankMatrix {
  name: "bytes" | "waits";
  ranks: number;
  ranksPerCell: number;
  /** Those that are not 0. The last three tell of the largest pair of ranks in the cell. */
  cells: [row: number, column: number, total: number, from: number, to: number, most: number][];
}

export interface Latencies {
  name: string;
  count: number;
  median: number;
  p99: number;
  /** The middles of those cells of a grid that hold requests. */
  cells: [start: number, duration: number, count: number][];
}

export interface Report {
  title: string;
  run: string;
  worldSize: number;
  from: number | null;
  to: number | null;
  warnings: string[];
  omittedWarnings: number;
  verdict: VerdictSection[];
  tables: Table[];
  latencies: Latencies | null;
  charts: Chart[];
  flameGraphs: FlameGraph[];
  copySizes: { kind: string; bins: Bin[] }[];
  rankMatrices: RankMatrix[];
}

declare global {
  // The libraries come without types.
  // biome-ignore-start lint/suspicious/noExplicitAny: see above
  const d3: any;
  const flamegraph: any;
  // biome-ignore-end lint/suspicious/noExplicitAny: see above
}
