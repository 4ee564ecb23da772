// The message browser. It reads on request only: rows must hold still to be chosen, and a selector may scan a deep queue.

/** @import { Listing, Message, Queue, View } from "../core/types.js" */
/** @import { Choice, Verb } from "./message-actions.js" */
/** @import { Column } from "./table.js" */
import { codeOf, detailOf, get, request } from "../core/api.js";
import { div, h, render, span } from "../core/dom.js";
import { bytes, capital, count, plural, time } from "../core/format.js";
import { go, here, parameter, refresh as refreshPage } from "../core/route.js";
import { isAdmin } from "../core/session.js";
import { bodyViewer } from "./body.js";
import { openDialog } from "./dialog.js";
import { cursors, PAGE_SIZE, pager } from "./list.js";
import { askToAct } from "./message-actions.js";
import { Table } from "./table.js";
import { amount, badge, button, empty, facts, input, link, name } from "./widgets.js";

const PREVIEW_LENGTH = 200;
const TONES = /** @type {const} */ ({ ready: "neutral", scheduled: "warning", delivering: "info" });

/** @param {Message} message */
const originOf = ({ headers }) => headers._AMQ_ORIG_QUEUE;

/** @param {Message} message */
const stateBadge = ({ state }) => badge(capital(state), TONES[state]);

/** @param {Message[]} messages @returns {Verb[]} */
function verbsFor(messages) {
  if (!isAdmin()) return [];
  return messages.some(originOf) ? ["retry", "move", "purge"] : ["move", "purge"];
}

/** @param {Message} message @param {(verb: Verb, choice: Choice) => void} act */
function showMessage(message, act) {
  const { offset, state, received_at, deliver_at, delivery_count, consumer, headers } = message;
  const about = facts([
    ["State", stateBadge(message)],
    ["Received", time(received_at)],
    ["Due", deliver_at !== null && time(deliver_at)],
    ["Deliveries", count(delivery_count)],
    ["Held by consumer", consumer],
    ["Came from", originOf(message) ? link("queues", originOf(message)) : null],
  ]);
  const table = facts(Object.entries(headers).map(([key, value]) => [name(key), name(value)]));
  const actions = (state === "delivering" ? [] : verbsFor([message])).map((verb) =>
    button(capital(verb), () => {
      dialog.close();
      act(verb, { offsets: [offset] });
    }),
  );
  const content = h(
    "form",
    { method: "dialog" },
    div("dialog-body", bodyViewer(message), about, div("field headers", h("h3", {}, "Headers"), table)),
    div("dialog-foot", div("actions grow", ...actions), h("button", {}, "Close")),
  );
  const dialog = openDialog([`Message ${offset}`], content, "drawer");
}

/**
 * @param {() => Queue} queue
 * @param {() => number} revision Changes when the page has itself changed the queue.
 * @returns {View}
 */
export function messageBrowser(queue, revision) {
  /** @type {Listing<Message>} */
  let listing = { items: [], next: null, total: 0 };
  /** @type {Set<number>} */
  let chosen = new Set();
  let [loaded, selector, problem, isLoading, readAt] = ["", "", "", false, 0];
  let reading = new AbortController();

  const reload = () => {
    loaded = "";
    refreshPage();
  };
  /** @param {Verb} verb @param {Choice} choice */
  const act = (verb, choice) => askToAct(verb, queue().name, choice, reload);
  const choosable = () => listing.items.filter(({ state }) => state !== "delivering");

  /** @param {string} ariaLabel @param {Message[]} messages */
  function checkbox(ariaLabel, messages) {
    const checked = messages.length > 0 && messages.every(({ offset }) => chosen.has(offset));
    const onclick = () => {
      messages.forEach(({ offset }) => (checked ? chosen.delete(offset) : chosen.add(offset)));
      draw();
    };
    return h("input", { type: "checkbox", ariaLabel, checked, disabled: messages.length === 0, onclick });
  }

  /** @param {Message} message */
  function preview(message) {
    const text = message.body_encoding === "text" && message.body?.slice(0, PREVIEW_LENGTH).trim();
    const kind = message.body === null ? "Hidden" : message.body_size ? "Binary" : "Empty";
    const label = text ? h("bdi", {}, text) : span("muted", kind);
    return h("button", { type: "button", className: "preview", onclick: () => showMessage(message, act) }, label);
  }

  /** @type {Column<Message>[]} */
  const columns = [
    {
      title: "Choose",
      style: "tight",
      header: () => checkbox("Choose all on this page", choosable()),
      cell: (message) => checkbox(`Choose message ${message.offset}`, message.state === "delivering" ? [] : [message]),
    },
    { title: "Offset", style: "tight", cell: ({ offset }) => String(offset) },
    { title: "Body", style: "fill", cell: preview },
    { title: "Size", style: "number wide", cell: ({ body_size }) => bytes(body_size) },
    { title: "Deliveries", style: "number wide", cell: ({ delivery_count }) => amount(delivery_count) },
    { title: "Received", style: "number wide", cell: ({ received_at }) => time(received_at) },
    { title: "State", style: "tight", cell: stateBadge },
  ];
  const table = new Table(
    "messages",
    columns.filter(({ title }) => isAdmin() || title !== "Choose"),
    ({ offset }) => offset,
  );
  const [actions, foot] = [div("actions"), div("pager")];
  const box = input({ type: "search", ariaLabel: "Selector", placeholder: "Selector, such as region = 'eu'" });
  const form = h("form", { className: "actions grow" }, box, h("button", {}, "Filter"), button("Refresh", reload));
  form.onsubmit = (event) => {
    event.preventDefault();
    go(here({ selector: box.value.trim(), after: null }));
  };

  function notice() {
    if (isLoading) return empty("Reading the queue…");
    if (problem) return empty("The messages cannot be shown", h("p", { className: "problem", role: "alert" }, problem));
    if (!selector && cursors().length === 0) return empty("The queue is empty", "Messages show here as they arrive.");
    const showAll = button("Show all", () => go(here({ selector: null, after: null })));
    return empty(selector ? "No messages match" : "No more messages", showAll);
  }

  function draw() {
    const { items, total } = listing;
    const choice = chosen.size > 0 ? { offsets: [...chosen] } : { selector };
    const scope = chosen.size > 0 ? `${count(chosen.size)} chosen` : selector ? "matching" : "all";
    const offer = (/** @type {Verb} */ verb) =>
      button(`${capital(verb)} ${scope}`, () => act(verb, choice), verb === "purge" ? "risky" : "");
    render(actions, ...(items.length > 0 ? verbsFor(items).map(offer) : []));
    table.show(items, notice());
    foot.hidden = items.length === 0;
    render(foot, ...pager(listing, `${count(items.length)} of ${plural(total, "message")}, as of ${time(readAt)}`));
  }

  async function load() {
    // The broker ends a scan that nobody waits for.
    reading.abort();
    const { signal } = (reading = new AbortController());
    const query = { selector, after: cursors().at(-1), limit: PAGE_SIZE };
    try {
      const path = ["queues", queue().name, "messages"];
      const answer = await (selector ? request("GET", path, { query, signal }) : get(path, query));
      if (signal.aborted) return;
      [listing, problem] = [answer, ""];
    } catch (error) {
      if (signal.aborted) return;
      [listing, problem] = [{ items: [], next: null, total: 0 }, detailOf(error)];
      if (codeOf(error) !== "invalid-selector") loaded = "";
    }
    chosen = new Set(choosable().flatMap(({ offset }) => (chosen.has(offset) ? offset : [])));
    [isLoading, readAt] = [false, Date.now()];
    draw();
  }

  async function refresh() {
    const wanted = JSON.stringify([parameter("selector"), cursors(), revision()]);
    if (selector !== parameter("selector")) box.value = selector = parameter("selector");
    const awaitsMessages = !selector && listing.items.length === 0 && queue().message_count > 0;
    if (wanted === loaded && !awaitsMessages) return;
    loaded = wanted;
    if (!selector) return load();
    // The rest of the page stays live during the scan.
    [listing, isLoading] = [{ ...listing, items: [] }, true];
    draw();
    load();
  }

  return { element: div("card", div("toolbar", form, actions), table.element, foot), refresh };
}
