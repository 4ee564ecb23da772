// The matches that have settings, and the way to a new one.

/** @import { Value, View } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { div, h, render, span } from "../core/dom.js";
import { pulse } from "../core/pulse.js";
import { go, href } from "../core/route.js";
import { display } from "../core/settings.js";
import { alarmRow } from "../parts/alarms.js";
import { list } from "../parts/list.js";
import { empty, heading, input, link, name } from "../parts/widgets.js";

/** @typedef {{ match: string } & Record<string, Value>} Match */

const FILE_ALARMS = ["reload-failed", "hidden-settings"];

/** @param {Match} match */
function valuesOf(match) {
  const entries = Object.entries(match).filter(([key]) => key !== "match");
  return div("marks", ...entries.map(([key, value]) => span("pair", span("muted", key), name(display(key, value)))));
}

/** @type {Column<Match>[]} */
const COLUMNS = [
  { title: "Match", style: "lead", cell: ({ match }) => link("settings", match) },
  { title: "Sets", cell: valuesOf },
  {
    title: "Covers",
    style: "tight wide",
    cell: ({ match }) => h("a", { href: href("addresses", "", { match }) }, "Addresses"),
  },
];

/** @returns {View} */
export function settingsPage() {
  const box = input({
    required: true,
    ariaLabel: "Match or address",
    placeholder: "Match or address, such as orders.#",
  });
  const form = h("form", { className: "actions opener" }, box, h("button", { className: "primary" }, "Open"));
  form.onsubmit = (event) => {
    event.preventDefault();
    go(href("settings", box.value));
  };
  const alarms = h("section", { className: "card", ariaLabel: "Alarms" });
  const matches = list({
    label: "matches",
    path: ["address-settings"],
    columns: COLUMNS,
    key: ({ match }) => match,
    whenEmpty: () => empty("Every address has the defaults", "Open a match to change them. # covers all addresses."),
  });
  const top = heading("Settings", "A match covers addresses: * stands for one word, and # for any number.", form);
  return {
    element: div("page", top, alarms, matches.element),
    refresh() {
      const aboutFile = pulse.alarms.items.filter(({ kind }) => FILE_ALARMS.includes(kind));
      render(alarms, ...aboutFile.map((alarm) => alarmRow(alarm)));
      return matches.refresh();
    },
  };
}
