// Tables whose order and paging the server does.

import { h } from "../lib/dom.js";
import { noValue } from "../lib/format.js";
import { isFiltered } from "../lib/route.js";
import { retainRows, findActiveElement } from "../lib/row-order.js";
import { setFilter, renderPager } from "./controls.js";
import { renderWhenLoaded, renderNoMatch } from "./panel.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @template T
 * @typedef {object} Column
 * @property {string | import("../lib/dom.js").View} title
 * @property {string} [help]
 * @property {(row: T) => Child} cell
 * @property {string} [sort] The server's name for it, with a "-" if a first click descends.
 * @property {"number" | "prose" | "buttons" | "plot" | "checkbox"} [kind]
 */

/**
 * @template T
 * @param {import("../lib/row-order.js").List} list
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} getKey
 * @param {string} [order] The order in force.
 */
export function renderTable(list, columns, rows, getKey, order = "") {
  /** @param {T} row */
  const renderCells = (row) =>
    columns.map(({ cell, kind }) => {
      const content = cell(row) || h("span.faint", {}, noValue);
      const title = typeof content === "string" && content;
      return h("td", { class: kind }, kind === "prose" ? h("div", { title }, content) : content);
    });
  // While the table is in use, new text must not push its columns aside either.
  const widths = [...(findActiveElement(list.id)?.querySelectorAll("th") ?? [])].map(
    (th) => th.getBoundingClientRect().width,
  );
  const head = columns.map((column, i) => renderHeading(column, order, widths[i]));
  const current = new Set(rows);
  const outdated = { class: "outdated", title: "This row has left the page, and shows its last values." };
  const body = retainRows(list, rows, getKey).map((row) =>
    h("tr", { key: getKey(row), ...(!list.isImmutable && !current.has(row) && outdated) }, renderCells(row)),
  );
  const props = { id: list.id, class: widths.length > 0 ? "fixed-widths" : undefined };
  return h("div.scroll", {}, h("table.list", props, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/**
 * @param {Omit<Column<never>, "cell">} column
 * @param {string} order
 * @param {number} [width] In pixels.
 */
function renderHeading({ title, help, sort, kind }, order, width) {
  const props = { class: kind, scope: "col", title: help, css: { width: width ? `${width}px` : "" } };
  if (!sort) return h("th", props, title);
  const name = sort.replace(/^-/, "");
  const direction = { [name]: "ascending", [`-${name}`]: "descending" }[order];
  const next = order === name ? `-${name}` : direction ? name : sort;
  const button = h("button", { onclick: () => setFilter("sort", next) }, title);
  return h("th", { ...props, "aria-sort": direction }, button);
}

/**
 * A view's main table, with its pager.
 * @template T
 * @param {import("../lib/snapshot.js").Watched<import("../lib/types.js").Page<T>>} watched
 * @param {{noun: string, columns: Column<T>[], getKey: (row: T) => string, order: string, emptyState: Child,
 *   isImmutable?: boolean, findDetail?: (row: T) => T | false | undefined}} layout
 *   `findDetail` returns the response that a drawer shows for a row, so that both show the very same values.
 */
export function renderPagedTable(watched, { noun, columns, getKey, order, emptyState, isImmutable, findDetail }) {
  return renderWhenLoaded(watched, (page) => {
    const pager = renderPager(page, noun);
    if (page.total === 0) return isFiltered() ? renderNoMatch() : emptyState;
    const list = { id: `${noun}-table`, from: watched.from, isImmutable };
    const rows = page.items.map((row) => findDetail?.(row) || row);
    return [renderTable(list, columns, rows, getKey, order), pager && h("footer", {}, pager)];
  });
}
