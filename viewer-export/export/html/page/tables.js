// The reports' tables, which sort, filter, and open a row to show all of it.

import { button, codeName, element, leftOut, searchBox, wholeName } from "./dom.js";
import { histogramView } from "./histograms.js";
import { counted, fixed, readableBytes, readableCount, readableTime } from "./quantities.js";

/** @import { Bin, Cell, Code, Column, Table } from "./data.js" */
/** @typedef {Column & {index: number}} PlacedColumn */

const ROWS_AT_FIRST = 10;
const ROOM_FOR_COLUMNS = 13; // In columns of numbers.
const ROOM_FOR_A_NAME = 4;

/** @type {(column: Column) => boolean} */
const holdsText = ({ unit }) => unit === "text" || unit === "code";

/** @type {(cell: Cell, column: Column) => string} */
function cellText(cell, column) {
  if (cell === null) return "-";
  if (holdsText(column)) return wholeName(/** @type {Code} */ (cell));
  const number = Number(cell);
  if (column.unit === "time") return readableTime(number);
  if (column.unit === "bytes") return readableBytes(number);
  if (column.unit === "percent") return fixed(number, 1);
  if (column.unit === "rate") return fixed(number, 2);
  if (column.unit === "instant") return `${(number / 1e9).toFixed(9)} s`;
  return Number.isInteger(Number(cell)) ? String(cell) : fixed(number, 2);
}

/** @param {Column} column */
function columnHeading({ heading }) {
  return heading.replaceAll("_", " ");
}

/** @param {Table} table */
function columnsWithValues(table) {
  return table.columns
    .map((column, index) => ({ ...column, index }))
    .filter(({ unit, hidden }) => !hidden && unit !== "level" && unit !== "histogram")
    .filter(({ index, hiddenIfBlank }) =>
      table.rows.some((row) => (hiddenIfBlank ? row[index] : row[index] !== null)),
    );
}

/** Lesser statistics make room for names, as in a terminal. @param {PlacedColumn[]} columns */
function columnsThatFit(columns) {
  const kept = [...columns];
  const room = (/** @type {Column} */ { unit }) => (unit === "code" ? ROOM_FOR_A_NAME : 1);
  while (d3.sum(kept, room) > ROOM_FOR_COLUMNS) {
    const least = d3.maxIndex(kept, (/** @type {Column} */ column) => column.lesser);
    if (kept[least].lesser === 0) break;
    kept.splice(least, 1);
  }
  return kept;
}

class TableView {
  /** @type {PlacedColumn | null} */
  sortedBy = null;
  ascending = false;
  filter = "";
  showsAllRows = false;
  showsAllColumns = false;
  grid = element("table", "");
  status = element("div", "toolbar");

  /** @param {Table} table */
  constructor(table) {
    this.table = table;
    this.columns = columnsWithValues(table);
    this.level = table.columns.findIndex(({ unit }) => unit === "level");
    this.draw();
  }

  /** @param {PlacedColumn} column */
  sortBy(column) {
    // A third click brings back the report's own order, which for a tree is its shape.
    const isFirstClick = this.sortedBy !== column;
    const isSecondClick = !isFirstClick && this.ascending === holdsText(column);
    this.ascending = isFirstClick ? holdsText(column) : !this.ascending;
    this.sortedBy = isFirstClick || isSecondClick ? column : null;
    this.draw();
    const heading = this.grid.querySelector(`th[data-column="${column.name}"] button`);
    /** @type {HTMLElement} */ (heading).focus();
  }

  matchingRows() {
    const texts = this.columns.filter(holdsText);
    const rows = this.table.rows.filter(
      (row) =>
        !this.filter ||
        texts.some((column) =>
          cellText(row[column.index], column).toLowerCase().includes(this.filter),
        ),
    );
    const column = this.sortedBy;
    if (!column) return rows;
    /** D3 puts what is undefined last. @param {Cell[]} row */
    const key = ({ [column.index]: cell }) =>
      cell === null ? undefined : holdsText(column) ? cellText(cell, column) : Number(cell);
    const order = this.ascending ? d3.ascending : d3.descending;
    return /** @type {Cell[][]} */ (
      d3.sort(rows, (/** @type {Cell[]} */ a, /** @type {Cell[]} */ b) => order(key(a), key(b)))
    );
  }

  draw() {
    const fitting = columnsThatFit(this.columns);
    const columns = this.showsAllColumns ? this.columns : fitting;
    const matching = this.matchingRows();
    const rows = this.showsAllRows ? matching : matching.slice(0, ROWS_AT_FIRST);
    this.grid.replaceChildren(
      element("thead", "", element("tr", "", ...columns.map((column) => this.headingCell(column)))),
      element("tbody", "", ...rows.map((row) => this.rowView(row, columns))),
    );
    /** @type {(label: string, flag: "showsAllRows" | "showsAllColumns") => HTMLElement} */
    const toggle = (label, flag) =>
      button(label, () => {
        this[flag] = !this[flag];
        this.draw();
      });
    const controls = [
      matching.length === 0 && element("span", "hint", "No row matches."),
      matching.length > ROWS_AT_FIRST &&
        toggle(
          this.showsAllRows ? "Fewer rows" : `Show ${counted(matching.length, "row")}`,
          "showsAllRows",
        ),
      fitting.length < this.columns.length &&
        toggle(this.showsAllColumns ? "Fewer columns" : "All columns", "showsAllColumns"),
    ];
    this.status.replaceChildren(...controls.filter((control) => control !== false));
  }

  /** @param {PlacedColumn} column */
  headingCell(column) {
    const sort = button(columnHeading(column), () => this.sortBy(column));
    const cell = element("th", column.unit, sort);
    cell.dataset.column = column.name;
    if (this.sortedBy === column) cell.ariaSort = this.ascending ? "ascending" : "descending";
    return cell;
  }

  /** @type {(row: Cell[], columns: PlacedColumn[]) => HTMLElement} */
  rowView(row, columns) {
    const cells = columns.map((column) => {
      const value = row[column.index];
      const isCode = column.unit === "code" && value !== null;
      const cell = element(
        "td",
        column.unit,
        isCode ? codeName(/** @type {Code} */ (value)) : cellText(value, column),
      );
      if (value !== null) cell.title = holdsText(column) ? cellText(value, column) : String(value);
      if (column.unit === "percent") cell.style.setProperty("--share", `${Number(value)}%`);
      if (this.level >= 0 && column.index === this.level + 1 && !this.sortedBy && !this.filter) {
        cell.style.paddingLeft = `${8 + 14 * Math.min(Number(row[this.level]), 16)}px`;
      }
      return cell;
    });
    const line = element("tr", "row", ...cells);
    const toggle = () => {
      if (line.classList.toggle("open")) line.after(this.detailsView(row, columns.length));
      else line.nextElementSibling?.remove();
    };
    line.tabIndex = 0;
    line.addEventListener("click", () => getSelection()?.type !== "Range" && toggle());
    line.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
    return line;
  }

  /** @type {(row: Cell[], width: number) => HTMLElement} */
  detailsView(row, width) {
    const cell = element("td", "");
    cell.colSpan = width;
    const figures = element("p", "hint");
    this.table.columns.forEach((column, index) => {
      const value = row[index];
      if (column.unit === "histogram") {
        const bins = /** @type {Bin[] | null} */ (value);
        if (!bins) cell.append(leftOut("Histograms of rows this far down are left out."));
        else if (bins.length > 0) cell.append(histogramView(bins, readableTime, "duration"));
        return;
      }
      if (value === null || value === "" || column.unit === "level") return;
      const fact = [`${columnHeading(column)} `, element("code", "", cellText(value, column))];
      if (holdsText(column)) cell.append(element("p", "hint", ...fact));
      else figures.append(element("span", "fact", ...fact));
    });
    cell.append(figures);
    return element("tr", "details", cell);
  }
}

/** @param {Table} table */
function outlineView(table) {
  const lines = table.outline.map(([indent, words, code]) => {
    const line = element("p", "", words, " ", codeName(code));
    line.style.paddingLeft = `${indent}ch`;
    return line;
  });
  return [
    element("div", "outline", ...lines),
    table.omittedLines > 0 && leftOut(`${counted(table.omittedLines, "more line")} left out.`),
  ];
}

/** @param {Table} table */
export function tableView(table) {
  const title = element("h3", "", `${table.title} `, element("span", "hint", table.name));
  const toolbar = element("div", "toolbar", title);
  const card = element("div", "card", toolbar);
  card.id = `table-${table.name}`;
  if (table.outline.length > 0) {
    card.append(element("div", "", ...outlineView(table)));
    return card;
  }
  const view = new TableView(table);
  if (table.rows.length > ROWS_AT_FIRST && view.columns.some(holdsText)) {
    const filter = searchBox("Filter rows", (text) => {
      view.filter = text;
      view.draw();
    });
    toolbar.append(element("span", "last", filter));
  }
  card.append(element("div", "table-scroller", view.grid), view.status);
  if (table.footnote) card.append(element("p", "hint", table.footnote));
  if (table.omittedRows > 0) {
    const kept = `the first ${readableCount(table.rows.length)}`;
    card.append(
      leftOut(
        `${counted(table.omittedRows, "more row")} left out. Sorting and filtering see only ${kept}.`,
      ),
    );
  }
  return card;
}
