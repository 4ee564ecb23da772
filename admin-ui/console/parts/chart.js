// A live line chart. Pointing at it shows the values of that moment.

/** @import { Point } from "../core/history.js" */
import { div, h, render, span, svg } from "../core/dom.js";
import { duration, time } from "../core/format.js";
import { WINDOW_MS } from "../core/history.js";

const SIZE = 100;
const MIN_WINDOW_MS = 30_000;

/** @typedef {{ label: string, points: Point[] }} Series */

/** A round number for the top of the scale. @param {number} highest @param {number} base */
function ceiling(highest, base) {
  if (highest <= 0) return 1;
  const unit = base ** Math.floor(Math.log(highest) / Math.log(base));
  const steps = [1, 2, 3, 5, 8].flatMap((step) => [step, step * 10, step * 100]).sort((a, b) => a - b);
  return unit * (steps.find((step) => step * unit >= highest * 1.05) ?? base);
}

/** @param {string} title @param {(value: number) => string} format @param {number} [base] 1024 for sizes. */
export function chart(title, format, base = 1000) {
  const [legend, plot, axis] = [div("legend"), div("plot"), div("axis")];
  /** @type {Series[]} */
  let series = [];
  let note = "";
  /** @type {number | null} From 0 at the left to 1 at the right. */
  let pointer = null;

  function draw() {
    const all = series.flatMap(({ points }) => points);
    const times = all.map(({ at }) => at);
    const end = Math.max(0, ...times);
    const width = Math.min(WINDOW_MS, Math.max(MIN_WINDOW_MS, end - Math.min(...times)));
    const top = ceiling(Math.max(0, ...all.map(({ value }) => value)), base);
    const x = (/** @type {number} */ at) => (SIZE * Math.max(0, 1 - (end - at) / width)).toFixed(2);
    const y = (/** @type {number} */ value) => (SIZE * (1 - value / top)).toFixed(2);

    const wanted = end - (1 - (pointer ?? 1)) * width;
    const picked = series.map(({ points }) => points.find(({ at }) => at >= wanted));
    const entries = series.map(({ label }, index) => {
      const value = span("figure", picked[index] ? format(picked[index].value) : "–");
      return div(`series-${index}`, value, span(series.length > 1 ? "key" : "muted", label));
    });
    render(legend, ...entries);

    const lines = series.map(({ points }, index) => {
      if (points.length === 0) return null;
      const line = `M${points.map(({ at, value }) => `${x(at)} ${y(value)}`).join("L")}`;
      const area = svg("path", { class: "area", d: `${line}V${SIZE}H${x(points[0].at)}Z` });
      return svg("g", { class: `series-${index}` }, area, svg("path", { class: "line", d: line }));
    });
    const moment = pointer === null ? undefined : picked[0]?.at;
    const rules = `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}${moment ? `M${x(moment)} 0V${SIZE}` : ""}`;
    const frame = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" };
    render(plot, span("scale", format(top)), svg("svg", frame, svg("path", { class: "rules", d: rules }), ...lines));
    const period = series[0]?.points.length > 1 ? `Last ${duration(width)}` : "Collecting…";
    render(axis, span("", moment ? time(moment) : period), span("", note));
  }

  plot.onpointermove = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = Math.min(1, (event.clientX - left) / width);
    draw();
  };
  plot.onpointerleave = () => {
    pointer = null;
    draw();
  };

  return {
    element: h("section", { className: "card chart" }, h("h2", {}, title), legend, plot, axis),
    /** @param {Series[]} latest @param {string} [remark] */
    show(latest, remark = "") {
      [series, note] = [latest, remark];
      draw();
    },
  };
}
