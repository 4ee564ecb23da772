// Numbers as people read them.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value @param {string} one @param {string} [many] */
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;

/** @param {number} value */
export const rate = (value) => `${count(value > 0 ? Math.max(1, value) : 0)}/s`;

/** @param {number} value */
export const millis = (value) => `${short.format(value)} ms`;

/** @param {number} value */
export function bytes(value) {
  let unit = 0;
  for (; value >= 1024 && unit < SIZE_UNITS.length - 1; unit++) value /= 1024;
  return `${(value >= 100 ? whole : short).format(value)} ${SIZE_UNITS[unit]}`;
}

/** Without rounding, so that the broker reads it back as the same size. @param {number} value */
export function exactBytes(value) {
  let unit = 0;
  for (; value > 0 && value % 1024 === 0 && unit < 4; unit++) value /= 1024;
  return unit ? `${value} ${SIZE_UNITS[unit]}` : String(value);
}

/** Its two largest units, such as `3h 20m`. @param {number} ms */
export function duration(ms) {
  const index = TIME_UNITS.findIndex(([, size]) => ms >= size);
  if (index < 0) return ms > 0 ? "<1s" : "0s";
  const [[unit, size], lesser] = [TIME_UNITS[index], TIME_UNITS[index + 1]];
  const rest = lesser && Math.floor((ms % size) / lesser[1]);
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${lesser[0]}` : ""}`;
}

/** @param {number} ms */
export function exactDuration(ms) {
  const [unit, size] = TIME_UNITS.find(([, size]) => ms % size === 0) ?? ["ms", 1];
  return ms > 0 ? `${ms / size}${unit}` : String(ms);
}

/** Local time, with the date unless it is today. @param {number} epochMs */
export function time(epochMs) {
  const date = new Date(epochMs);
  const dateStyle = date.toDateString() === new Date().toDateString() ? undefined : "medium";
  // A client can schedule a message for a time beyond any date.
  return Number.isNaN(date.getTime()) ? "never" : date.toLocaleString("en-GB", { dateStyle, timeStyle: "medium" });
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
