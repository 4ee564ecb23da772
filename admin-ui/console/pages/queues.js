// The list of queues.

/** @import { Queue } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { codeOf, get, Problem, request } from "../core/api.js";
import { div, h, span } from "../core/dom.js";
import { rate } from "../core/format.js";
import { History } from "../core/history.js";
import { go, href } from "../core/route.js";
import { isAdmin } from "../core/session.js";
import { ask } from "../parts/dialog.js";
import { list } from "../parts/list.js";
import {
  age,
  amount,
  badge,
  button,
  clientLink,
  empty,
  field,
  heading,
  input,
  link,
  options,
  pageOf,
} from "../parts/widgets.js";

/** @param {Queue} queue */
export const queueBadges = (queue) => [
  queue.paused && badge("Paused", "warning"),
  queue.temporary && badge("Temporary"),
  queue.routing_type === "MULTICAST" && badge("Subscription"),
];

/** Who has the oldest message, or else why nobody has. @param {Queue} queue */
export function holderOf({ oldest_message_holder, paused, consumer_count }) {
  if (oldest_message_holder) return clientLink(oldest_message_holder);
  return span("muted", paused ? "Paused" : consumer_count ? "Not delivered yet" : "No consumers");
}

/** @param {{ advice: string, within?: Record<string, string>, keep?: (queue: Queue) => boolean }} options */
export function queueList({ advice, within, keep = () => true }) {
  /** @type {Map<string, History<Queue>>} */
  let histories = new Map();
  /** @param {"added_count" | "acknowledged_count"} counter @returns {(queue: Queue) => Node} */
  const rateOf = (counter) => (queue) =>
    amount(
      histories
        .get(queue.name)
        ?.rates((report) => report[counter])
        .at(-1)?.value,
      rate,
    );

  /** @type {Column<Queue>[]} */
  const columns = [
    {
      title: "Queue",
      sort: "name",
      style: "lead",
      cell: (row) => div("marks", link("queues", row.name), ...queueBadges(row)),
    },
    { title: "Address", style: "wide secondary", cell: (row) => link("addresses", row.address) },
    { title: "Messages", sort: "message_count", style: "number", cell: (row) => amount(row.message_count) },
    {
      title: "Delivering",
      sort: "delivering_count",
      style: "number wide",
      cell: (row) => amount(row.delivering_count),
    },
    { title: "Scheduled", sort: "scheduled_count", style: "number wide", cell: (row) => amount(row.scheduled_count) },
    { title: "Consumers", sort: "consumer_count", style: "number wide", cell: (row) => amount(row.consumer_count) },
    { title: "In", style: "number wide rate", cell: rateOf("added_count") },
    { title: "Out", style: "number wide rate", cell: rateOf("acknowledged_count") },
    { title: "Oldest", sort: "oldest_message_age_ms", style: "number", cell: (row) => age(row.oldest_message_age_ms) },
  ];
  return list({
    label: "queues",
    path: ["queues"],
    columns,
    key: ({ name }) => name,
    search: "Search queues",
    within,
    whenEmpty: () => empty("No queues yet", advice),
    prepare(queues) {
      histories = new Map(queues.map(({ name }) => [name, histories.get(name) ?? new History(0)]));
      queues.forEach((queue) => histories.get(queue.name)?.add(queue));
      return queues.filter(keep);
    },
  });
}

/** @param {string} queue */
const exists = (queue) =>
  get(["queues", queue]).then(
    () => true,
    (error) => (codeOf(error) === "not-found" ? false : Promise.reject(error)),
  );

function askToCreate() {
  const [queue, address, filter] = [input({ required: true }), input({ placeholder: "The queue's name" }), input()];
  const types = options([
    ["ANYCAST", "Anycast: shares the address's messages"],
    ["MULTICAST", "Multicast: gets a copy of each"],
  ]);
  const routing = h("select", {}, ...types);
  ask({
    title: ["New queue"],
    content: [
      field("Name", queue),
      field("Address", address),
      field("Routing", routing),
      field("Filter", filter, "A selector, such as region = 'eu'. Without one, the queue takes every message."),
    ],
    confirm: "Create queue",
    async action() {
      // The same request would replace the options of a queue that exists.
      if (await exists(queue.value)) throw new Problem("conflict", "A queue of this name exists.");
      const body = {
        address: address.value || undefined,
        routing_type: routing.value,
        filter: filter.value || undefined,
      };
      await request("PUT", ["queues", queue.value], { body });
      go(href("queues", queue.value));
      return "Created the queue";
    },
  });
}

export const queuesPage = () =>
  pageOf(
    heading(
      "Queues",
      "A queue holds messages until a consumer acknowledges them.",
      isAdmin() && button("New queue", askToCreate, "primary"),
    ),
    queueList({ advice: "One appears when a client first sends or subscribes to it, or you can create one." }),
  );
