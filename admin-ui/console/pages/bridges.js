// The bridges that forward queues to other brokers.

/** @import { Bridge } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { div } from "../core/dom.js";
import { capital, time } from "../core/format.js";
import { list } from "../parts/list.js";
import { age, amount, badge, empty, heading, link, name, none, pageOf } from "../parts/widgets.js";

const TONES = /** @type {const} */ ({
  connecting: "neutral",
  connected: "good",
  blocked: "warning",
  retrying: "critical",
});

/** @param {Bridge} bridge */
function lastError({ last_error, last_error_at, failure_count }) {
  if (!last_error) return none();
  const when = last_error_at ? `${time(last_error_at)} · ` : "";
  return div("", name(last_error), div("note", `${when}failure ${failure_count}`));
}

/** @type {Column<Bridge>[]} */
const COLUMNS = [
  { title: "Bridge", style: "lead", cell: (row) => name(row.name) },
  { title: "State", cell: (row) => badge(capital(row.state), TONES[row.state]) },
  { title: "Queue", style: "wide", cell: (row) => link("queues", row.queue) },
  { title: "Target", style: "wide", cell: (row) => div("", name(row.address), div("note", name(row.url))) },
  { title: "Lag", style: "number", cell: (row) => amount(row.lag) },
  { title: "Oldest", style: "number wide", cell: (row) => age(row.oldest_message_age_ms) },
  { title: "Forwarded", style: "number wide", cell: (row) => amount(row.forwarded_count) },
  { title: "Last error", cell: lastError },
];

export const bridgesPage = () =>
  pageOf(
    heading("Bridges", "A bridge forwards a local queue to another broker."),
    list({
      label: "bridges",
      path: ["bridges"],
      columns: COLUMNS,
      key: ({ name }) => name,
      whenEmpty: () =>
        empty("No bridges", "Declare one as [bridges.NAME] in the configuration file, with a queue and a url."),
    }),
  );
