// Names from a trace reach the document only as text nodes and attribute values, never as markup.

/** @import { Cell, Code, Table } from "./data.js" */
/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

/** @type {(label: string, action: () => void) => HTMLButtonElement} */
export function button(label, action) {
  const made = element("button", "", label);
  made.addEventListener("click", action);
  return made;
}

/** @type {(label: string, action: (lowerCase: string) => void) => HTMLInputElement} */
export function searchBox(label, action) {
  const box = element("input", "");
  box.type = "search";
  box.placeholder = label;
  box.ariaLabel = label;
  box.addEventListener("input", () => action(box.value.toLowerCase()));
  return box;
}

/** @type {(table: Table, row: Cell[], name: string) => Cell} */
export const cellOf = (table, row, name) =>
  row[table.columns.findIndex((column) => column.name === name)];

/** @type {(code: Code) => string} */
export const wholeName = (code) => (typeof code === "string" ? code : code[0]);

/** @type {(code: Code) => string} */
export const shortName = (code) => (typeof code === "string" ? code : code[1]);

/**
 * The short form, with its file and line set off. The whole name shows on hovering.
 * @param {Code} code
 */
export function codeName(code) {
  const text = shortName(code);
  const at = text.search(/\([^()]+:\d+\)( \[\w+\])?$/);
  const made =
    at < 0
      ? element("code", "", text)
      : element("code", "", text.slice(0, at), element("span", "place", text.slice(at)));
  made.title = wholeName(code);
  return made;
}

/** @type {(color: string, label: string) => HTMLElement} */
export function legendEntry(color, label) {
  const swatch = element("i", "");
  swatch.style.background = color;
  return element("span", "legend", swatch, label);
}

/** @type {(text: string) => HTMLElement} */
export const leftOut = (text) => element("p", "left-out", text);

/**
 * Shows `describe`'s lines beside the pointer while it is over `target`.
 * @param {Element} target
 * @param {(event: MouseEvent) => Child[] | null} describe
 */
export function addTooltip(target, describe) {
  const tooltip = /** @type {HTMLElement} */ (document.getElementById("tooltip"));
  target.addEventListener("mouseleave", () => {
    tooltip.hidden = true;
  });
  target.addEventListener("mousemove", (anyEvent) => {
    const event = /** @type {MouseEvent} */ (anyEvent);
    const lines = describe(event);
    tooltip.hidden = !lines;
    if (!lines) return;
    tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
    const { offsetWidth, offsetHeight } = tooltip;
    const left = Math.min(event.clientX + 14, innerWidth - offsetWidth - 20);
    const fitsBelow = event.clientY + offsetHeight + 24 < innerHeight;
    tooltip.style.left = `${Math.max(0, left)}px`;
    tooltip.style.top = `${event.clientY + (fitsBelow ? 18 : -offsetHeight - 10)}px`;
  });
}

/**
 * Calls `draw` once `target` is laid out, and whenever its width changes.
 * @type {(target: HTMLElement, draw: (width: number) => void) => void}
 */
export function onWidth(target, draw) {
  let known = 0;
  new ResizeObserver(() => {
    if (target.clientWidth === known) return;
    known = target.clientWidth;
    requestAnimationFrame(() => draw(known));
  }).observe(target);
}
