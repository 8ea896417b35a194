// The top of the page: the run, its warnings, the verdict and the advice.

import { cellOf, codeName, element, leftOut, wholeName } from "./dom.js";
import { counted, fixed, percentOf, readableTime } from "./quantities.js";

/** @import { Code, Cost, Report, Table, VerdictSection } from "./data.js" */

/** @param {Report} report */
export function headingView(report) {
  const facts = [`Run ${report.run}`];
  if (report.worldSize > 1) facts.push(`a job of ${counted(report.worldSize, "rank")}`);
  if (report.from !== null || report.to !== null) {
    const from = report.from === null ? "the start" : `${report.from / 1e9} s`;
    facts.push(
      `only the part from ${from} to ${report.to === null ? "the end" : `${report.to / 1e9} s`}`,
    );
  }
  return element(
    "header",
    "",
    element("h1", "", report.title),
    element("p", "", facts.join(" · ")),
  );
}

/** @param {Report} report */
export function warningsView(report) {
  const { warnings, omittedWarnings } = report;
  const link = element("a", "", "What each thread was in last");
  link.href = "#table-last";
  const hasLast = report.tables.some((table) => table.name === "last");
  if (warnings.length === 0 && !hasLast) return null;
  return element(
    "aside",
    "warnings",
    warnings.length > 0 &&
      element("strong", "", counted(warnings.length + omittedWarnings, "warning")),
    element("ul", "", ...warnings.map((warning) => element("li", "", warning))),
    omittedWarnings > 0 && leftOut(`${counted(omittedWarnings, "more warning")} left out.`),
    hasLast && element("p", "", link),
  );
}

/** A function that is its own site is not named twice. @param {Cost} cost */
function siteView({ code, site }) {
  const own = `${wholeName(code)} (`;
  return wholeName(site).startsWith(own)
    ? element("code", "place", wholeName(site).slice(own.length, -1))
    : codeName(site);
}

/** @type {(cost: Cost, whole: number) => HTMLElement} */
function costView(cost, whole) {
  const fill = element("i", cost.isIdle ? "idle" : "");
  fill.style.width = `${Math.min(100, (100 * cost.time) / whole)}%`;
  const lead = cost.siteShare > 0.995 ? " at " : `, ${fixed(100 * cost.siteShare, 0)}% of it at `;
  return element(
    "li",
    "",
    element("span", "share", percentOf(cost.time, whole)),
    element("span", "meter", fill),
    element("span", "time", readableTime(cost.time)),
    element(
      "span",
      "",
      element("span", "what", cost.what && `${cost.what} `, cost.code && codeName(cost.code)),
      cost.site && element("span", "site", lead, siteView(cost)),
      cost.causeWhat && element("span", "cause", `, ${cost.causeWhat} `, codeName(cost.causeCode)),
    ),
  );
}

/** @param {VerdictSection[]} sections */
export function verdictView(sections) {
  return sections.map(({ headline, whole, costs }) =>
    element(
      "div",
      "card verdict",
      // A number stays on one line with its unit.
      element("h3", "", headline.replace(/(\d) (?=[num]?s\b)/g, "$1\u00a0")),
      element("ol", "", ...costs.map((cost) => costView(cost, whole))),
    ),
  );
}

/** @param {Table} advice */
export function adviceView(advice) {
  if (advice.rows.length === 0) return [element("p", "hint", advice.footnote)];
  const findings = advice.rows.map((row, index) => {
    const [rule, site, message, command] = /** @type {[string, Code | null, Code, Code | null]} */ (
      ["rule", "site", "message", "whatif"].map((name) => cellOf(advice, row, name))
    );
    return element(
      "li",
      "",
      element(
        "h3",
        "",
        element("span", "rule", rule),
        ` ${advice.savings?.[index]}`,
        site && element("span", "site", " in ", codeName(site)),
      ),
      element("p", "", wholeName(message)),
      command && element("code", "command", wholeName(command)),
    );
  });
  return [
    element("ol", "card findings", ...findings),
    advice.omittedRows > 0 && leftOut(`${counted(advice.omittedRows, "more finding")} left out.`),
    findings.length > 1 &&
      element("p", "hint", "Findings can overlap, so their savings do not add up."),
  ];
}
