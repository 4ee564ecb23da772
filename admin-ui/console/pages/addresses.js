// The list of addresses.

/** @import { Address } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { div, span } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { addressBadges } from "../parts/alarms.js";
import { gauge, nearestLimit } from "../parts/gauge.js";
import { list } from "../parts/list.js";
import { amount, empty, heading, link, pageOf } from "../parts/widgets.js";

/** @type {Column<Address>[]} */
const COLUMNS = [
  { title: "Address", sort: "name", style: "lead", cell: ({ name }) => link("addresses", name) },
  { title: "State", cell: (address) => div("marks", ...addressBadges(address)) },
  { title: "When full", style: "wide", cell: ({ policy }) => span("muted", policy) },
  { title: "Use of limit", sort: "size_bytes", cell: (address) => gauge(nearestLimit(address)) },
  { title: "Messages", sort: "message_count", style: "number wide", cell: (row) => amount(row.message_count) },
  { title: "In memory", sort: "memory_bytes", style: "number wide", cell: (row) => amount(row.memory_bytes, bytes) },
  { title: "Paged", sort: "paged_bytes", style: "number wide", cell: (row) => amount(row.paged_bytes, bytes) },
  { title: "Dropped", sort: "dropped_count", style: "number wide", cell: (row) => amount(row.dropped_count) },
  { title: "Refused", sort: "rejected_count", style: "number wide", cell: (row) => amount(row.rejected_count) },
];

export const addressesPage = () =>
  pageOf(
    heading("Addresses", "Producers send to an address. Its limits and its policy decide what happens when it fills."),
    list({
      label: "addresses",
      path: ["addresses"],
      columns: COLUMNS,
      key: ({ name }) => name,
      search: "Search addresses",
      filters: ["match"],
      whenEmpty: () => empty("No addresses yet", "One appears when a client first sends or subscribes to it."),
    }),
  );
