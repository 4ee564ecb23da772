// A table over one of the API's lists, with its search, order and page in the URL.

/** @import { Child } from "../core/dom.js" */
/** @import { Listing, View } from "../core/types.js" */
/** @import { Column } from "./table.js" */
import { get } from "../core/api.js";
import { div, h, render, span } from "../core/dom.js";
import { count } from "../core/format.js";
import { current, go, here, parameter, replace } from "../core/route.js";
import { Table } from "./table.js";
import { button, empty, input, name } from "./widgets.js";

export const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;

/** Cursors lead only forwards, so the URL has one for each page that was passed. */
export const cursors = () => current().query.getAll("after");

/** @param {Listing<unknown>} listing @param {string} summary */
export function pager({ next }, summary) {
  const passed = cursors();
  /** @param {string} label @param {string[] | false} after */
  const turn = (label, after) =>
    h("button", { type: "button", disabled: !after, onclick: () => after && go(here({ after })) }, label);
  const hasPages = passed.length > 0 || next !== null;
  return [
    span("muted grow", summary),
    hasPages && turn("Previous", passed.length > 0 && passed.slice(0, -1)),
    hasPages && turn("Next", next !== null && [...passed, next]),
  ];
}

/** @param {string} placeholder */
function searchBox(placeholder) {
  let timer = 0;
  const box = input({ type: "search", placeholder, ariaLabel: placeholder, value: parameter("search") });
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      timer = 0;
      if (box.isConnected) replace(here({ search: box.value, after: null }));
    }, TYPING_PAUSE_MS);
  };
  const followUrl = () => {
    if (!timer && box.value !== parameter("search")) box.value = parameter("search");
  };
  return { box, followUrl };
}

/**
 * @template T
 * @param {object} options
 * @param {string} options.label What the items are, such as `queues`.
 * @param {string[]} options.path
 * @param {Column<T>[]} options.columns
 * @param {(item: T) => string | number} options.key
 * @param {() => Child} options.whenEmpty
 * @param {string} [options.search] The search box's prompt. Without one, the list can be neither searched nor sorted.
 * @param {Record<string, string>} [options.within] Filters that always apply.
 * @param {string[]} [options.filters] Filters that the URL may give.
 * @param {(items: T[]) => T[]} [options.prepare] Sees each page before it is shown.
 * @returns {View}
 */
export function list({ label, path, columns, key, whenEmpty, search, within, filters = [], prepare }) {
  const [table, chips, foot] = [new Table(label, columns, key), div("actions"), div("pager")];
  const searcher = search ? searchBox(search) : undefined;
  let requests = 0;

  /** @param {[string, string]} filter */
  const chip = ([key, value]) =>
    h(
      "a",
      { className: "chip", href: here({ [key]: null, after: null }), title: "Remove this filter" },
      `${key}: `,
      name(value),
    );
  const showAll = () => go(here(Object.fromEntries(["search", "after", ...filters].map((key) => [key, null]))));

  async function refresh() {
    const mine = ++requests;
    /** @type {[string, string][]} */
    const given = filters.filter(parameter).map((key) => [key, parameter(key)]);
    const order = searcher && { search: parameter("search"), sort: parameter("sort") || "name" };
    const query = { ...order, ...Object.fromEntries(given), ...within, after: cursors().at(-1), limit: PAGE_SIZE };
    /** @type {Listing<T>} */
    const listing = await get(path, query);
    if (mine !== requests) return;

    const { items, total } = listing;
    const isNarrowed = order?.search || given.length > 0 || query.after;
    const notice = isNarrowed ? empty(`No ${label} match`, button("Show all", showAll)) : whenEmpty();
    searcher?.followUrl();
    render(chips, ...given.map(chip));
    table.show(prepare?.(items) ?? items, notice, order?.sort);
    const before = cursors().length * PAGE_SIZE;
    foot.hidden = items.length === 0;
    render(foot, ...pager(listing, `${count(before + 1)}–${count(before + items.length)} of ${count(total)}`));
  }

  return { element: div("card", searcher && div("toolbar", searcher.box, chips), table.element, foot), refresh };
}
