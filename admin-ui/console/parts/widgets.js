// The small pieces that pages are made of.

/** @import { Child } from "../core/dom.js" */
/** @import { View } from "../core/types.js" */
import { div, h, render, span } from "../core/dom.js";
import { capital, count, duration } from "../core/format.js";
import { current, href, parameter } from "../core/route.js";
import { isAdmin } from "../core/session.js";

/** @typedef {"critical" | "warning" | "info" | "good" | "neutral"} Tone */

/** A user's text, isolated so that right-to-left script cannot reorder what is around it. @param {string} text */
export const name = (text) => h("bdi", { className: "name" }, text);

/** @param {string} section @param {string} target */
export const link = (section, target) => h("a", { href: href(section, target) }, name(target));

/** @param {{ connection: number, client_id: string | null, peer: string }} client */
export const clientLink = ({ connection, client_id, peer }) =>
  h("a", { href: href("connections", "", { connection: String(connection) }) }, name(client_id || peer));

/** @param {string} text @param {Tone} [tone] */
export const badge = (text, tone = "neutral") => span(`badge ${tone}`, text);

/** @param {string} label @param {() => unknown} onclick @param {string} [className] */
export const button = (label, onclick, className = "") => h("button", { type: "button", className, onclick }, label);

export const none = () => span("faint", "–");

/** Zeros are faint, so that the eye finds the rest. @param {number | null | undefined} value */
export const amount = (value, format = count) => (value == null ? none() : span(value ? "" : "faint", format(value)));

/** @param {number | null} ms */
export const age = (ms) => amount(ms, duration);

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => div("empty", h("strong", {}, title), ...advice);

/** @param {string} title @param {Child[]} content */
export const card = (title, ...content) => h("section", { className: "card" }, h("h2", {}, title), ...content);

/** @param {string} title @param {string} summary @param {Child[]} actions */
export const heading = (title, summary, ...actions) =>
  div("heading", div("grow", h("h1", {}, title), h("p", { className: "muted" }, summary)), div("actions", ...actions));

/**
 * A viewer is not offered the actions.
 * @param {string} section @param {string} title @param {HTMLElement} marks @param {HTMLElement} actions
 */
export function detailHeading(section, title, marks, actions) {
  const back = h("a", { className: "crumb", href: href(section) }, capital(section));
  return div("heading", div("grow", back, div("title", h("h1", {}, name(title)), marks)), isAdmin() && actions);
}

/** @param {[label: string, value: Child, note?: Child][]} figures */
export const stats = (figures) =>
  figures.map(([label, value, note]) => div("stat", div("muted", label), div("figure", value), div("note", note)));

/** Those without a value are left out. @param {[label: Child, value: Child][]} pairs */
export function facts(pairs) {
  const rows = pairs.filter(([, value]) => value || value === "");
  return h("dl", {}, ...rows.map(([label, value]) => div("fact", h("dt", {}, label), h("dd", {}, value))));
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${label.toLowerCase().replaceAll(" ", "-")}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const note = hint && h("p", { className: "note", id: `${control.id}-hint` }, hint);
  return div("field", h("label", { htmlFor: control.id }, label), control, note);
}

/** @param {Partial<HTMLInputElement>} [properties] */
export const input = (properties) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties });

/** @param {[value: string, label: string][]} choices */
export const options = (choices) => choices.map(([value, label]) => h("option", { value }, label));

/** @param {View} view @param {HTMLElement} top @returns {View} */
export const pageOf = (top, view) => ({ element: div("page", top, view.element), refresh: view.refresh });

/** One of several views, chosen by `tab` in the URL. @param {Record<string, () => View>} views @returns {View} */
export function tabs(views) {
  const [bar, panel, keys] = [h("nav", { className: "tabs", ariaLabel: "Details" }), div(""), Object.keys(views)];
  /** @type {{ key: string, view: View } | undefined} */
  let open;
  return {
    element: div("page", bar, panel),
    async refresh() {
      const { section, name } = current();
      const key = keys.find((key) => key === parameter("tab")) ?? keys[0];
      const tab = (/** @type {string} */ tab) =>
        h("a", { href: href(section, name, { tab }), ariaCurrent: tab === key ? "page" : null }, capital(tab));
      render(bar, ...keys.map(tab));
      if (open?.key !== key) open = { key, view: views[key]() };
      const { view } = open;
      await view.refresh();
      if (view === open.view && !view.element.parentNode) panel.replaceChildren(view.element);
    },
  };
}
