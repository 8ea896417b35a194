import { activityViews } from "./activity.js";
import { element } from "./dom.js";
import { requestsView, stepsView } from "./durations.js";
import { flameView } from "./flame.js";
import { histogramsView } from "./histograms.js";
import { adviceView, headingView, verdictView, warningsView } from "./overview.js";
import { rankMatrixView } from "./pairs.js";
import { tableView } from "./tables.js";

/** @import { Report } from "./data.js" */
/** @import { Child } from "./dom.js" */

/** @param {Report} report */
function showReport(report) {
  document.title = `${report.title} - gpuprof`;
  const advice = report.tables.find((table) => table.holdsFindings);
  const tables = report.tables.filter((table) => table !== advice);
  const [tail, steps, path] = ["tail", "steps", "path"].map((name) =>
    tables.find((table) => table.name === name),
  );
  const [pathChart, activity] = activityViews(report.charts);
  const matrices = report.rankMatrices.filter(({ ranks }) => ranks > 1).map(rankMatrixView);
  /** @type {[id: string, title: string, parts: Child[]][]} */
  const sections = [
    ["verdict", "Verdict", verdictView(report.verdict)],
    ["advice", "Advice", advice ? adviceView(advice) : []],
    [
      "requests",
      "Requests",
      [...requestsView(report.latencies, tail), ...(tail ? [tableView(tail)] : [])],
    ],
    ["steps", "Steps", report.latencies ? [] : stepsView(steps)],
    ["path", "Critical path", [...pathChart, ...(path ? [tableView(path)] : [])]],
    ["activity", "Activity", activity],
    ["peers", "Peers", matrices.length > 0 ? [element("div", "matrices", ...matrices)] : []],
    ["flame-graphs", "Flame graphs", report.flameGraphs.map(flameView)],
    ["histograms", "Histograms", histogramsView(report)],
    ["tables", "Tables", tables.filter((table) => table !== tail && table !== path).map(tableView)],
  ];

  const links = element("div", "", element("strong", "", "gpuprof"));
  const page = element("div", "", headingView(report), warningsView(report));
  if (tables.length === 0)
    page.append(element("p", "hint", "No ranges, CUDA calls, GPU work or CPU samples to report."));
  for (const [id, title, parts] of sections) {
    if (parts.length === 0) continue;
    const section = element("section", "", element("h2", "", title), ...parts);
    section.id = id;
    page.append(section);
    const link = element("a", "", title);
    link.href = `#${id}`;
    links.append(link);
  }
  document.querySelector("nav")?.append(links);
  document.querySelector("main")?.append(page);
}

showReport(JSON.parse(document.getElementById("data")?.textContent ?? ""));
