// One queue: its backlog, its messages and its consumers.

/** @import { Address, Queue, View } from "../core/types.js" */
import { get, post, request } from "../core/api.js";
import { div, h, render, span } from "../core/dom.js";
import { count, duration, plural, rate } from "../core/format.js";
import { History } from "../core/history.js";
import { go, href } from "../core/route.js";
import { alarmRow } from "../parts/alarms.js";
import { messageBrowser } from "../parts/browser.js";
import { chart } from "../parts/chart.js";
import { ask, attempt, says } from "../parts/dialog.js";
import { askToSend } from "../parts/send.js";
import { amount, button, card, detailHeading, facts, field, input, link, name, stats, tabs } from "../parts/widgets.js";
import { consumerList } from "./clients.js";
import { holderOf, queueBadges } from "./queues.js";

/** @param {Queue} queue @param {Address} address @param {() => void} onDone */
function askToRewind(queue, address, onDone) {
  const { first_offset, next_offset, retained_messages } = address;
  const start = input({ required: true, value: "first" });
  ask({
    title: ["Rewind ", name(queue.name)],
    content: [
      says("Retained messages from this start on go back into the queue, and consumers process them again."),
      field(
        "Start",
        start,
        `first, an offset from ${first_offset} to ${next_offset}, or a time such as 2027-01-31T08:00:00Z.`,
      ),
    ],
    confirm: `Put back up to ${plural(retained_messages, "message")}`,
    isDestructive: true,
    async action() {
      const answer = await post(["queues", queue.name, "rewind"], { from_offset: start.value.trim() });
      onDone();
      return `Put back ${plural(answer.count, "message")}`;
    },
  });
}

/** @param {Queue} queue */
const askToDelete = (queue) =>
  ask({
    title: ["Delete ", name(queue.name)],
    content: [
      says("The queue and its messages go for good."),
      queue.consumer_count > 0 && says(`This disconnects its ${plural(queue.consumer_count, "consumer")}.`),
    ],
    confirm: `Delete with ${plural(queue.message_count, "message")}`,
    isDestructive: true,
    async action() {
      await request("DELETE", ["queues", queue.name]);
      go(href("queues"));
      return "Deleted the queue";
    },
  });

/** @param {Queue} queue @param {Address} address @param {() => void} onChanged */
function actionsOf(queue, address, onChanged) {
  const [verb, outcome] = queue.paused ? ["resume", "Resumed delivery"] : ["pause", "Paused delivery"];
  const toggle = () => attempt(() => post(["queues", queue.name, verb]).then(() => outcome));
  const rewind = button("Rewind", () => askToRewind(queue, address, onChanged));
  if (address.first_offset === null) {
    Object.assign(rewind, { disabled: true, title: "The address needs retention-time or retention-bytes for this" });
  }
  return [
    button("Send", () => askToSend(queue.address, queue, onChanged)),
    queue.paused ? button("Resume", toggle, "primary") : button("Pause", toggle),
    rewind,
    button("Delete", () => askToDelete(queue), "risky"),
  ];
}

/** @param {Queue} queue */
function figuresOf(queue) {
  const { message_count, delivering_count, scheduled_count, oldest_message_age_ms: oldest } = queue;
  const holder = span("", queue.oldest_message_holder && "held by ", holderOf(queue));
  return stats([
    ["Messages", count(message_count), `${count(message_count - delivering_count - scheduled_count)} ready`],
    ["Delivering", count(delivering_count), "not yet acknowledged"],
    ["Scheduled", count(scheduled_count), "not yet due"],
    ["Consumers", count(queue.consumer_count), queue.max_consumers !== null && `at most ${count(queue.max_consumers)}`],
    ["Oldest message", oldest === null ? "–" : duration(oldest), oldest !== null && holder],
  ]);
}

/** @param {Queue} queue */
function cardsOf(queue) {
  const flag = (/** @type {boolean} */ isSet) => (isSet ? "Yes" : "No");
  const options = facts([
    ["Address", link("addresses", queue.address)],
    ["Routing", queue.routing_type],
    ["Filter", queue.filter ? h("code", {}, queue.filter) : "None"],
    ["Last-value key", queue.last_value_key ? name(queue.last_value_key) : "None"],
    ["Ring size", queue.ring_size === null ? "No limit" : count(queue.ring_size)],
    ["Exclusive", flag(queue.exclusive)],
    ["Non-destructive", flag(queue.non_destructive)],
    ["Purge on no consumers", flag(queue.purge_on_no_consumers)],
  ]);
  const events = facts([
    ["Added", amount(queue.added_count)],
    ["Acknowledged", amount(queue.acknowledged_count)],
    ["Redelivered", amount(queue.redelivered_count)],
    ["Dead-lettered", amount(queue.dead_lettered_count)],
    ["Expired", amount(queue.expired_count)],
    ["Purged", amount(queue.purged_count)],
    ["Moved or retried", amount(queue.moved_count)],
    ["Replaced or pushed out", amount(queue.replaced_count + queue.displaced_count)],
  ]);
  return [card("Options", options), card("Since the broker started", events)];
}

/** @param {() => Queue} queue @param {History<Queue>} history @returns {View} */
function activity(queue, history) {
  const [rates, depth, cards] = [chart("Rates", rate), chart("Backlog", count), div("halves")];
  async function refresh() {
    rates.show([
      { label: "in", points: history.rates((report) => report.added_count) },
      { label: "out", points: history.rates((report) => report.acknowledged_count) },
    ]);
    depth.show([{ label: "messages", points: history.levels((report) => report.message_count) }]);
    render(cards, ...cardsOf(queue()));
  }
  return { element: div("page", div("halves", rates.element, depth.element), cards), refresh };
}

/** @param {string} title @returns {View} */
export function queuePage(title) {
  const [marks, actions, figures] = [div("marks"), div("actions"), div("card stats")];
  const alarms = h("section", { className: "card", ariaLabel: "Alarms" });
  /** @type {History<Queue>} */
  const history = new History();
  /** @type {Queue} Read before any tab is built. */
  let queue;
  let revision = 0;
  const latest = () => queue;
  const details = tabs({
    messages: () => messageBrowser(latest, () => revision),
    consumers: () => consumerList({ queue: title }),
    activity: () => activity(latest, history),
  });

  async function refresh() {
    queue = await get(["queues", title]);
    /** @type {Address} */
    const address = await get(["addresses", queue.address]);
    history.add(queue);
    render(marks, ...queueBadges(queue));
    render(actions, ...actionsOf(queue, address, () => revision++));
    render(alarms, ...address.alarms.map((alarm) => alarmRow(alarm)));
    render(figures, ...figuresOf(queue));
    await details.refresh();
  }

  const top = detailHeading("queues", title, marks, actions);
  return { element: div("page", top, alarms, figures, details.element), refresh };
}
