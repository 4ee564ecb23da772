// One address: its limits, its queues, its settings and its producers.

/** @import { Address, Producer, Queue, View } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { get, post, request } from "../core/api.js";
import { div, h, render } from "../core/dom.js";
import { bytes, count, duration, plural, time } from "../core/format.js";
import { go, href } from "../core/route.js";
import { addressBadges, alarmRow } from "../parts/alarms.js";
import { ask, attempt, says } from "../parts/dialog.js";
import { effectiveSettings } from "../parts/effective.js";
import { gauge, limitsOf } from "../parts/gauge.js";
import { list } from "../parts/list.js";
import { askToSend } from "../parts/send.js";
import { amount, button, card, detailHeading, empty, facts, name, stats, tabs } from "../parts/widgets.js";
import { queueList } from "./queues.js";

/** @type {Record<string, string>} */
const POLICIES = {
  PAGE: "PAGE: the oldest messages go to disk",
  BLOCK: "BLOCK: producers wait",
  DROP: "DROP: new messages are discarded",
  FAIL: "FAIL: new messages are refused",
};

/** @type {Column<Producer>[]} */
const PRODUCER_COLUMNS = [
  { title: "Producer", cell: (producer) => name(producer.producer_id) },
  { title: "Epoch", style: "number", cell: (producer) => String(producer.epoch) },
  { title: "Last sequence", style: "number", cell: (producer) => String(producer.last_sequence) },
  { title: "Last sent", style: "number", cell: (producer) => time(producer.last_sent_at) },
];

/** @param {string} address */
const producerList = (address) =>
  list({
    label: "producers",
    path: ["addresses", address, "producers"],
    columns: PRODUCER_COLUMNS,
    key: (producer) => producer.producer_id,
    whenEmpty: () =>
      empty(
        "No idempotent producers",
        "Those that number their sends show here.",
        h("a", { href: href("connections", "", { sort: "-sent_count" }) }, "See the connections that send most"),
      ),
  });

/** @param {string} address */
function queuesOf(address) {
  // A name with a wildcard in it is a match for other addresses too.
  const isOwn = (/** @type {Queue} */ queue) => queue.address === address;
  return queueList({ within: { match: address }, keep: isOwn, advice: "A message that no queue takes is unrouted." });
}

/** @param {Address} address */
const askToBlock = (address) =>
  ask({
    title: ["Block ", name(address.name)],
    content: [says("Every producer to this address waits until it is unblocked. Consumers carry on.")],
    confirm: "Block producers",
    isDestructive: true,
    action: () => post(["addresses", address.name, "block"]).then(() => "Blocked"),
  });

/** @param {Address} address */
const askToDelete = (address) =>
  ask({
    title: ["Delete ", name(address.name)],
    content: [
      says(`The address goes for good, with its ${plural(address.queues.length, "queue")} and all their messages.`),
      address.retained_messages > 0 &&
        says(`So does what it retains: ${plural(address.retained_messages, "message")}.`),
    ],
    confirm: `Delete with ${plural(address.message_count, "message")}`,
    isDestructive: true,
    async action() {
      await request("DELETE", ["addresses", address.name]);
      go(href("addresses"));
      return "Deleted the address";
    },
  });

/** @param {Address} address */
const actionsOf = (address) => [
  button("Send", () => askToSend(address.name)),
  h("a", { className: "button", href: href("settings", address.name) }, "Edit settings"),
  address.blocked_by_hand
    ? button(
        "Unblock",
        () => attempt(() => post(["addresses", address.name, "unblock"]).then(() => "Unblocked")),
        "primary",
      )
    : button("Block", () => askToBlock(address)),
  button("Delete", () => askToDelete(address), "risky"),
];

/** @param {Address} address */
const figuresOf = (address) =>
  stats([
    ["Messages", count(address.message_count), bytes(address.size_bytes)],
    ["In memory", bytes(address.memory_bytes), plural(address.message_count - address.paged_messages, "message")],
    ["Paged", bytes(address.paged_bytes), plural(address.paged_messages, "message")],
    ["Page files", bytes(address.page_file_bytes), "on disk"],
    [
      "Retained",
      count(address.retained_messages),
      address.first_offset === null ? "retention is off" : `from offset ${address.first_offset}`,
    ],
  ]);

/** @param {Address} address */
const cardsOf = (address) => [
  card(
    "Limits",
    facts([["When full", POLICIES[address.policy] ?? address.policy]]),
    facts(limitsOf(address).map((limit) => [h("code", {}, limit.setting), gauge(limit)])),
  ),
  card(
    "Since the broker started",
    div(
      "columns",
      facts([
        ["Routed", amount(address.routed_count)],
        ["Unrouted", amount(address.unrouted_count)],
        ["Duplicates", amount(address.duplicate_count)],
      ]),
      facts([
        ["Dropped", amount(address.dropped_count)],
        ["Refused", amount(address.rejected_count)],
        ["Blocked for", amount(address.blocked_ms, duration)],
      ]),
    ),
  ),
];

/** @param {string} title @returns {View} */
export function addressPage(title) {
  const [marks, actions, figures, cards] = [div("marks"), div("actions"), div("card stats"), div("halves")];
  const alarms = h("section", { className: "card", ariaLabel: "Alarms" });
  const details = tabs({
    queues: () => queuesOf(title),
    settings: () => effectiveSettings(title),
    producers: () => producerList(title),
  });

  async function refresh() {
    /** @type {Address} */
    const address = await get(["addresses", title]);
    render(marks, ...addressBadges(address));
    render(actions, ...actionsOf(address));
    render(alarms, ...address.alarms.map((alarm) => alarmRow(alarm, false)));
    render(figures, ...figuresOf(address));
    render(cards, ...cardsOf(address));
    await details.refresh();
  }

  const top = detailHeading("addresses", title, marks, actions);
  return { element: div("page", top, alarms, figures, cards, details.element), refresh };
}
