// The settings in force for an address, each with its origin.

/** @import { Explained, Settings, View } from "../core/types.js" */
/** @import { Column } from "./table.js" */
import { get } from "../core/api.js";
import { div, h, span } from "../core/dom.js";
import { describe, display, grouped } from "../core/settings.js";
import { Table } from "./table.js";
import { badge, link, name } from "./widgets.js";

/** @param {Explained} explained */
export function origin({ source, match }) {
  if (match === null) return span("muted", "Default");
  return div("marks", source === "api" ? badge("API", "info") : badge("File"), link("settings", match));
}

/** @type {Column<Explained & { key: string }>[]} */
const COLUMNS = [
  { title: "Setting", cell: ({ key }) => h("code", {}, key) },
  { title: "Value", cell: ({ key, value, match }) => span(match === null ? "" : "strong", name(display(key, value))) },
  { title: "Origin", cell: origin },
  { title: "Meaning", style: "wide", cell: ({ key }) => span("muted", describe(key).help) },
];

/** @param {string} address @returns {View} */
export function effectiveSettings(address) {
  const table = new Table("settings", COLUMNS, ({ key }) => key);
  async function refresh() {
    /** @type {Settings} */
    const settings = await get(["addresses", address, "settings"]);
    const rows = grouped(settings).flatMap(({ keys }) => keys.map((key) => ({ key, ...settings[key] })));
    // What somebody has set is what one comes to look for.
    rows.sort((a, b) => Number(a.match === null) - Number(b.match === null));
    table.show(rows, null);
  }
  return { element: div("card", table.element), refresh };
}
