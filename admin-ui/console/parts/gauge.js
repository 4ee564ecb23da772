// How much of its limits an address uses.

/** @import { Address } from "../core/types.js" */
/** @import { Tone } from "./widgets.js" */
import { div, h, span, svg } from "../core/dom.js";
import { bytes, count, plural } from "../core/format.js";

const NEARLY_FULL = 0.8;

/**
 * At a hard limit the address takes no more. At the others it only starts to page.
 * @typedef {{ setting: string, used: number, limit: number, isSize: boolean, isHard: boolean }} Limit
 */

/** @param {number} share @param {Tone} tone @param {string} label */
export function bar(share, tone, label) {
  const percent = share > 0 ? Math.min(100, Math.max(1, 100 * share)) : 0;
  const properties = { className: `bar ${tone}`, role: "meter", ariaLabel: label, ariaValueNow: percent.toFixed() };
  // The content security policy forbids style attributes, but not those of SVG.
  return h("div", properties, svg("svg", {}, svg("rect", { width: `${percent}%`, height: "100%" })));
}

/** @param {Address} address @returns {Limit[]} */
export function limitsOf(address) {
  const pages = address.policy === "PAGE";
  /** @param {string} setting @param {number | null} limit @param {boolean} isHard */
  const entry = (setting, limit, isHard) => {
    const isSize = setting.endsWith("bytes");
    return limit === null
      ? []
      : { setting, limit, isSize, isHard, used: isSize ? address.size_bytes : address.message_count };
  };
  return [
    entry("max-size-bytes", address.max_size_bytes, !pages),
    entry("max-size-messages", address.max_size_messages, !pages),
    entry("page-limit-bytes", pages ? address.limit_bytes : null, true),
    entry("page-limit-messages", pages ? address.limit_messages : null, true),
  ].flat();
}

/** @param {Limit} limit */
const shareOf = ({ used, limit }) => (limit > 0 ? used / limit : 1);

/** The limit that the address will meet next, or else the one that it has passed furthest. @param {Address} address */
export function nearestLimit(address) {
  const limits = limitsOf(address).sort((a, b) => shareOf(b) - shareOf(a));
  return (shareOf(limits[0]) >= 1 && limits.find(({ isHard }) => isHard)) || limits[0];
}

/** @param {Limit} limit */
export function gauge(limit) {
  const { setting, used, isSize, isHard } = limit;
  const share = shareOf(limit);
  /** @type {Tone} */
  const tone = !isHard
    ? share >= 1
      ? "info"
      : "neutral"
    : share >= 1
      ? "critical"
      : share >= NEARLY_FULL
        ? "warning"
        : "neutral";
  const bound = `${isHard ? "of" : "pages at"} ${isSize ? bytes(limit.limit) : plural(limit.limit, "message")}`;
  const text = div("gauge-text", span(used ? "" : "faint", isSize ? bytes(used) : count(used)), span("muted", bound));
  return h("div", { className: "gauge", title: setting }, text, bar(share, tone, `Use of ${setting}`));
}
