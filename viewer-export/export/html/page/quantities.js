// Numbers as `gpuprof summary` prints them.

const FIXED_FORMATS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en-US", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      roundingMode: "halfEven",
      useGrouping: false,
    }),
);

/**
 * Rounds the exact binary value, and a tie to even, as printf does and toFixed does not.
 * @param {number} value
 * @param {number} digits
 */
export function fixed(value, digits) {
  return FIXED_FORMATS[digits].format(/** @type {`${number}`} */ (value.toFixed(60)));
}

/**
 * @param {number} number
 * @param {string[]} units
 */
function scaled(number, units) {
  if (number < 1000) return `${Math.round(number)} ${units[0]}`;
  let value = number;
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; ++unit) value /= 1000;
  return `${fixed(value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${units[unit]}`;
}

/** @type {(nanoseconds: number) => string} */
export const readableTime = (nanoseconds) =>
  (nanoseconds < 0 ? "-" : "") + scaled(Math.abs(nanoseconds), ["ns", "us", "ms", "s"]);

/** @type {(bytes: number) => string} */
export const readableBytes = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);

/** @type {(count: number) => string} */
export const readableCount = (count) => count.toLocaleString("en-US");

/** @type {(part: number, whole: number) => string} */
export const percentOf = (part, whole) => `${fixed((100 * part) / whole, 1)}%`;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${readableCount(count)} ${noun}${count === 1 ? "" : "s"}`;
