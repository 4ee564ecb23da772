// Connections, with their consumers and open transactions.

/** @import { Child } from "../core/dom.js" */
/** @import { Connection, Consumer, Transaction } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { request } from "../core/api.js";
import { div, h, span } from "../core/dom.js";
import { bytes, count, plural } from "../core/format.js";
import { ageOf } from "../core/pulse.js";
import { href } from "../core/route.js";
import { isAdmin } from "../core/session.js";
import { ask, says } from "../parts/dialog.js";
import { list } from "../parts/list.js";
import { age, amount, badge, button, clientLink, empty, heading, link, name, none, pageOf } from "../parts/widgets.js";

/**
 * The last column, whose button ends the row's item. A viewer has none.
 * @template {{ id: string | number, client_id: string | null, peer: string }} T
 * @param {string} verb @param {string} noun @param {string} done @param {(item: T) => string} effect
 * @returns {Column<T>[]}
 */
function ending(verb, noun, done, effect) {
  const confirm = (/** @type {T} */ item) =>
    ask({
      title: [`${verb} the ${noun} of `, name(item.client_id || item.peer)],
      content: [says(effect(item))],
      confirm: `${verb} ${noun}`,
      isDestructive: true,
      action: () => request("DELETE", [`${noun}s`, String(item.id)]).then(() => `${done} the ${noun}`),
    });
  const header = () => span("unseen", "Actions");
  if (!isAdmin()) return [];
  return [{ title: "Actions", header, style: "tight", cell: (item) => button(verb, () => confirm(item), "small") }];
}

/** @param {string} section @param {number} connection @param {number} total */
const drillDown = (section, connection, total) =>
  total ? h("a", { href: href(section, "", { connection: String(connection) }) }, count(total)) : amount(0);

/** @param {Connection} connection @returns {Child} */
function stateOf({ blocked, blocked_on }) {
  if (!blocked) return span("link-state good muted", "OK");
  const causes = blocked_on.length > 0 ? blocked_on.map((address) => link("addresses", address)) : ["the disk"];
  return div("marks", badge("Blocked", "critical"), span("muted", "by"), ...causes);
}

/** @type {Column<Connection>[]} */
const CONNECTION_COLUMNS = [
  { title: "Client", style: "lead", cell: (row) => name(row.client_id || row.peer) },
  { title: "User", style: "wide", cell: (row) => (row.user === null ? none() : name(row.user)) },
  { title: "From", style: "wide", cell: (row) => span("muted", `${row.peer} · ${row.protocol.toUpperCase()}`) },
  { title: "State", sort: "blocked", cell: stateOf },
  { title: "Sent", sort: "sent_count", style: "number wide", cell: (row) => amount(row.sent_count) },
  {
    title: "Consumers",
    sort: "consumer_count",
    style: "number wide",
    cell: (row) => drillDown("consumers", row.id, row.consumer_count),
  },
  { title: "Holds", sort: "delivering_count", style: "number wide", cell: (row) => amount(row.delivering_count) },
  {
    title: "Transactions",
    style: "number wide",
    cell: (row) => drillDown("transactions", row.id, row.transaction_count),
  },
  { title: "Open for", style: "number wide", cell: (row) => age(ageOf(row.opened_at)) },
  ...ending(
    "Close",
    "connection",
    "Closed",
    (/** @type {Connection} */ row) =>
      `This ends ${plural(row.consumer_count, "consumer")}, rolls back ${plural(row.transaction_count, "transaction")} ` +
      `and returns ${plural(row.delivering_count, "unacknowledged message")}. The client may connect again.`,
  ),
];

/** @type {Column<Consumer>[]} */
const CONSUMER_COLUMNS = [
  { title: "Client", style: "lead", cell: (row) => div("marks", clientLink(row), row.browser && badge("Browser")) },
  { title: "Queue", cell: (row) => link("queues", row.queue) },
  { title: "Selector", style: "wide", cell: (row) => (row.selector ? h("code", {}, row.selector) : none()) },
  { title: "Delivered", sort: "delivered_count", style: "number wide", cell: (row) => amount(row.delivered_count) },
  { title: "Holds", sort: "delivering_count", style: "number", cell: (row) => amount(row.delivering_count) },
  {
    title: "Oldest held",
    sort: "oldest_message_age_ms",
    style: "number wide",
    cell: (row) => age(row.oldest_message_age_ms),
  },
  ...ending(
    "Close",
    "consumer",
    "Closed",
    (/** @type {Consumer} */ row) =>
      `This returns ${plural(row.delivering_count, "unacknowledged message")} to the queue. A STOMP client loses its connection too.`,
  ),
];

/** @type {Column<Transaction>[]} */
const TRANSACTION_COLUMNS = [
  { title: "Client", style: "lead", cell: clientLink },
  { title: "Id", style: "wide", cell: (row) => span("muted", row.id) },
  { title: "Sends", style: "number", cell: (row) => amount(row.sent_count) },
  { title: "Size", sort: "sent_bytes", style: "number wide", cell: (row) => amount(row.sent_bytes, bytes) },
  { title: "Acknowledgements", style: "number wide", cell: (row) => amount(row.acknowledged_count) },
  { title: "Open for", sort: "age_ms", style: "number", cell: (row) => age(row.age_ms) },
  ...ending(
    "Roll back",
    "transaction",
    "Rolled back",
    (/** @type {Transaction} */ row) =>
      `This discards ${plural(row.sent_count, "send")} and ${plural(row.acknowledged_count, "acknowledgement")}. A STOMP client loses its connection too.`,
  ),
];

export const connectionsPage = () =>
  pageOf(
    heading("Connections", "Clients that are connected now, and which of them wait for room."),
    list({
      label: "connections",
      path: ["connections"],
      columns: CONNECTION_COLUMNS,
      key: ({ id }) => id,
      search: "Search by client id or host",
      filters: ["connection"],
      whenEmpty: () => empty("No client is connected", "Clients connect over STOMP or AMQP, by TCP or WebSocket."),
    }),
  );

/** @param {{ queue: string }} [within] */
export const consumerList = (within) =>
  list({
    label: "consumers",
    path: ["consumers"],
    columns: CONSUMER_COLUMNS.filter(({ title }) => !within || title !== "Queue"),
    key: ({ id }) => id,
    search: "Search consumers",
    filters: within ? [] : ["connection"],
    within,
    whenEmpty: () => empty("No consumers", "Messages wait in their queue until a client subscribes."),
  });

export const consumersPage = () =>
  pageOf(heading("Consumers", "Who reads each queue, and what they hold without acknowledging it."), consumerList());

export const transactionsPage = () =>
  pageOf(
    heading("Transactions", "Open transactions that have sent or acknowledged something."),
    list({
      label: "transactions",
      path: ["transactions"],
      columns: TRANSACTION_COLUMNS,
      key: ({ id }) => id,
      search: "Search by client id or host",
      filters: ["connection"],
      whenEmpty: () => empty("No open transactions", "Most end too soon to be seen. One that stays here is stuck."),
    }),
  );
