// Draws one page of the heat map. Wider cells show more detail.

import { h } from "../lib/dom.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { navigate, getParam } from "../lib/route.js";
import { keepRowOrder } from "../lib/row-order.js";
import { renderBadge, exitStyles, renderIcon, describeShares, originStyles } from "../components/states.js";
import { getPairStyle, pairStyles, renderShareBar, listShares } from "../components/states.js";
import { createGridCursor } from "./grid-cursor.js";

/** @import { Heatmap, HeatRow, Origin, Summary } from "../lib/types.js" */
/** @import { Props } from "../lib/dom.js" */

/** In pixels: the minimum width of a column for a shape, for a number beside it and for a word too, and that of a letter. */
const minWidths = { shape: 24, number: 60, word: 116, letter: 7.5 };
const maxColumns = 100;

// The map is measured before it is drawn, so these follow the columns of .overview in layout.css.
function getWidths() {
  const innerSize = Math.min(innerWidth, 2200) - (innerWidth > 1100 ? 450 : innerWidth > 700 ? 82 : 44);
  const names = innerWidth > 700 ? 220 : 150;
  return { names, cells: innerSize - names };
}

export const countFittingColumns = () =>
  Math.max(1, Math.min(maxColumns, Math.floor(getWidths().cells / minWidths.shape)));

/**
 * @param {Heatmap} page
 * @param {{from: string, url: string}} source
 */
export function renderGrid(page, { from, url }) {
  const rows = keepRowOrder({ id: "grid", axis: "rows", from }, page.items, (row) => row.name);
  const columns = keepRowOrder({ id: "grid", axis: "columns", from }, page.origins.items, (column) => column.origin);
  const columnIndexes = columns.map((column) => page.origins.items.indexOf(column));
  const cursor = createGridCursor(
    page,
    rows.map((row) => row.name),
    columns.map((column) => column.origin),
  );
  const { names, cells } = getWidths();
  const head = columns.map((column, c) => renderColumnHead(column, cursor.getFocusProps(-1, c)));
  const body = rows.map((row, r) =>
    h(
      "tr",
      { key: row.name, class: row.out === row.exits ? "out" : undefined },
      renderRowHead(page.by, row, cursor.getFocusProps(r, -1)),
      columns.map(({ origin }, c) =>
        renderCell(page.by, row, origin, row.cells[columnIndexes[c]], cursor.getFocusProps(r, c)),
      ),
    ),
  );
  const corner = page.by === "exit" ? "State, and score from 0 to 1" : "Exits that work or fail, of those tried";
  return h(
    "table.map",
    {
      id: "grid",
      role: "grid",
      class: getDensityClass(cells / columns.length, columns),
      css: { "--names": `${names}px`, "--columns": columns.length },
      "aria-label": "Exits by origins. Arrow keys move, Enter opens.",
      "aria-busy": from !== url,
      onkeydown: cursor.onkeydown,
    },
    h("thead", {}, h("tr", {}, h("td.corner", {}, h("span", {}, corner)), head)),
    h("tbody", {}, body),
  );
}

/**
 * The classes that say what fits into a column. Headings that would be truncated are rotated.
 * @param {number} width
 * @param {Origin[]} columns
 */
function getDensityClass(width, columns) {
  if (width >= minWidths.word) return "words";
  if (width < minWidths.number) return "shapes rotated";
  return columns.every(({ origin }) => origin.length * minWidths.letter <= width) ? "numbers" : "numbers rotated";
}

/**
 * Makes an element of the grid open something, and marks it while that is open.
 * @param {import("../lib/route.js").Params} target
 * @param {string} label
 * @returns {Props}
 */
function createLinkProps(target, label) {
  const open = "show" in target && Object.entries(target).every(([name, value]) => getParam(name) === value);
  return { "aria-label": label, title: label, "aria-selected": open, onclick: () => navigate(target) };
}

/**
 * @param {Origin} column
 * @param {Props} focus
 */
function renderColumnHead({ origin, diagnosis }, focus) {
  const style = originStyles[diagnosis];
  const props = {
    key: origin,
    scope: "col",
    ...createLinkProps({ show: "origin", origin }, `${origin}: ${style.word}`),
    ...focus,
  };
  return h("th", props, h("bdi", {}, origin), renderBadge(style));
}

/**
 * @param {string} by
 * @param {HeatRow} row
 * @param {Props} focus
 */
function renderRowHead(by, { name, exits, out, exit_state, egress }, focus) {
  const style = exit_state && exitStyles[exit_state];
  const size = formatCount(exits, "exit") + (out > 0 ? `, ${formatNumber(out)} unavailable` : "");
  const target = style ? { show: "exit", exit: name } : { by: "", offset: "", [by]: name };
  const note = style ? (out > 0 ? renderBadge(style) : egress && !name.startsWith(`${egress}:`) && egress) : size;
  return h(
    "th",
    { scope: "row", ...createLinkProps(target, `${name}: ${style?.word ?? size}`), ...focus },
    h("div", {}, style && out > 0 && renderIcon(style), h("bdi", {}, name), h("small", {}, note)),
  );
}

/**
 * @param {string} by
 * @param {HeatRow} row
 * @param {string} origin
 * @param {Summary | null} summary
 * @param {Props} focus
 */
function renderCell(by, { name }, origin, summary, focus) {
  const style = getPairStyle(summary);
  const grouped = by !== "exit";
  const parts = grouped && summary ? listShares(pairStyles, summary.states) : [];
  const score = summary?.trials ? summary.score.toFixed(2) : "";
  const value = (grouped && summary && formatFraction(summary)) || score;
  const evidence = [style.word, score && `score ${score}`, parts.length > 0 && `exits: ${describeShares(parts)}`];
  const label = `${name} on ${origin}: ${evidence.filter(Boolean).join(", ")}`;
  const target = grouped ? { show: "class", kind: by, class: name, origin } : { show: "pair", exit: name, origin };
  // Healthy cells have no label, so that failing ones stand out.
  const word = !["good", "tunnel", "blank"].includes(style.mark) && style.word;
  return h(
    "td",
    {
      key: origin,
      class: style.mark,
      css: { "--blocked-share": grouped && summary ? formatBlockedShare(summary) : "" },
      ...createLinkProps(target, label),
      ...focus,
    },
    h("div", {}, h("span.word", {}, word), h("span.value", {}, value)),
    parts.length > 0 && renderShareBar(parts),
  );
}

/**
 * Of a group's exits that were tried, those that are in its state. The findings use the same counts.
 * @param {Summary} summary
 */
function formatFraction({ state, states, tried, blocked }) {
  const matching = state === "proven" || state === "paced" ? states[state] : blocked;
  return matching ? `${matching}/${tried}` : "";
}

/** Tints a group that mostly works, by the share that does not. @param {Summary} summary */
const formatBlockedShare = ({ blocked, tried }) => `${Math.round((100 * blocked) / (tried || 1))}%`;
