// The one table. A row keeps its element for as long as its item is listed, and only changed cells are touched.

/** @import { Child } from "../core/dom.js" */
import { div, h, render } from "../core/dom.js";
import { go, here } from "../core/route.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: T) => Child} cell
 * @property {() => Child} [header] Shown in place of the title.
 * @property {string} [sort] The API's field.
 * @property {string} [style] Classes: `number` aligns right, `wide` is left out on a phone, `tight` takes least room.
 */

/** @template T */
export class Table {
  /** @type {Map<string | number, HTMLTableRowElement>} */
  #rows = new Map();
  #head = h("tr");
  #body = h("tbody");
  #table = h("table", {}, h("thead", {}, this.#head), this.#body);
  #notice = div("");
  element = div("table", this.#table, this.#notice);

  /** @param {string} label @param {Column<T>[]} columns @param {(item: T) => string | number} key */
  constructor(label, columns, key) {
    this.#table.ariaLabel = label;
    this.columns = columns;
    this.key = key;
  }

  /** @param {T[]} items @param {Child} whenEmpty @param {string} [sort] The order in force, if it can be changed. */
  show(items, whenEmpty, sort) {
    this.#table.hidden = items.length === 0;
    render(this.#notice, items.length === 0 && whenEmpty);
    render(this.#head, ...this.columns.map((column) => header(column, sort)));

    const rows = new Map(items.map(this.key).map((key) => [key, this.#rows.get(key) ?? h("tr")]));
    for (const [key, row] of this.#rows) {
      if (!rows.has(key)) row.remove();
    }
    this.#rows = rows;
    const focused = document.activeElement;
    [...rows.values()].forEach((row, index) => {
      render(row, ...this.columns.map(({ cell, style = "" }) => h("td", { className: style }, cell(items[index]))));
      const occupant = this.#body.children[index] ?? null;
      if (occupant !== row) this.#body.insertBefore(row, occupant);
    });
    // Moving a row takes the focus from it.
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  }
}

/** @template T @param {Column<T>} column @param {string} [sort] */
function header({ title, header, sort: field, style = "" }, sort) {
  if (!field || !sort) return h("th", { scope: "col", className: style }, header?.() ?? title);
  const ariaSort = sort === field ? "ascending" : sort === `-${field}` ? "descending" : null;
  // Of numbers, the largest are the interesting ones.
  const falls = ariaSort ? ariaSort === "ascending" : field !== "name";
  const onclick = () => go(here({ sort: falls ? `-${field}` : field, after: null }));
  return h("th", { scope: "col", className: style, ariaSort }, h("button", { type: "button", onclick }, title));
}
