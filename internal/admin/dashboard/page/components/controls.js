// Filters and pagers. Each is bound to a parameter of the address.

import { buildUrl } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { replaceParams, getParam } from "../lib/route.js";

/** @import { Page, Pool } from "../lib/types.js" */
/** @typedef {Record<string, string>} Options Labels by value. The value "" is the default. */

/** @param {Event} event */
const getEventValue = (event) => /** @type {HTMLInputElement | HTMLSelectElement} */ (event.target).value;

/**
 * Changing a filter resets the list to its first page.
 * @param {string} name
 * @param {string} value
 */
export function setFilter(name, value) {
  replaceParams({ offset: "", after: "", ...(name.startsWith("origin_") && { origin_offset: "" }), [name]: value });
}

/**
 * @param {string} name
 * @param {string} label
 * @param {Options} options
 */
export function renderSelect(name, label, options) {
  // The address may name something that the options lack, as before they load. The select must still show it.
  const entries = Object.entries({ [getParam(name)]: getParam(name), ...options }).sort(
    ([a], [b]) => Number(b === "") - Number(a === ""),
  );
  return h(
    "select",
    {
      key: name,
      name,
      "aria-label": label,
      value: getParam(name),
      onchange: (event) => setFilter(name, getEventValue(event)),
    },
    entries.map(([value, text]) => h("option", { key: value, value }, text)),
  );
}

/**
 * @param {string} name
 * @param {string} label
 */
export function renderDayField(name, label) {
  const props = {
    type: "date",
    name,
    value: getParam(name),
    onchange: (/** @type {Event} */ event) => setFilter(name, getEventValue(event)),
  };
  return h("label.faint", { key: name }, `${label} `, h("input", props));
}

/** @param {Pool[]} pools */
export function renderPoolSelect(pools) {
  const options = Object.fromEntries(pools.map(({ name }) => [name, name]));
  return (pools.length > 1 || getParam("pool") !== "") && renderSelect("pool", "Pool", { "": "All pools", ...options });
}

/**
 * @param {string} name
 * @param {string} label
 * @param {Options} options
 */
export function renderSegments(name, label, options) {
  const buttons = Object.entries(options).map(([value, text]) =>
    h("button", { value, "aria-pressed": getParam(name) === value, onclick: () => setFilter(name, value) }, text),
  );
  return h("div.segments", { key: name, role: "group", "aria-label": label }, buttons);
}

/** The cursor of the page from which each was first reached. @type {Map<string, string>} */
const previousCursors = new Map();

/**
 * Pages a list by cursor, so that rows that arrive meanwhile do not repeat on the next page.
 * @param {Page<unknown>} page
 * @param {string} noun In the plural.
 * @param {string} [name]
 */
export function renderPager({ skipped = 0, next, total, items }, noun, name = "after") {
  const cursor = getParam(name);
  const previous = cursor ? (previousCursors.get(cursor) ?? "") : undefined;
  if (items.length === 0 && skipped > 0 && cursor) replaceParams({ [name]: "" });
  const range = { first: skipped + 1, last: skipped + items.length, total };
  return items.length > 0 && Boolean(cursor || next) && renderPageButtons(name, noun, range, previous, next);
}

/**
 * Pages an axis of the map, whose rows are ranked anew for each snapshot.
 * @param {Page<unknown>} page
 * @param {string} noun In the plural.
 * @param {string} name
 */
export function renderOffsetPager({ offset, limit, total, items }, noun, name) {
  // A list that has shrunk, or an old bookmark, leads past the end.
  const lastOffset = Math.max(0, Math.ceil(total / limit) - 1) * limit;
  if (offset > lastOffset && items.length === 0 && Number(getParam(name)) === offset)
    replaceParams({ [name]: lastOffset });
  if (items.length === 0 || (offset === 0 && total <= limit)) return false;
  const range = { first: offset + 1, last: offset + items.length, total };
  const previous = offset > 0 ? Math.max(0, offset - limit) : undefined;
  return renderPageButtons(name, noun, range, previous, offset + limit < total ? offset + limit : undefined);
}

/**
 * @param {string} name
 * @param {string} noun
 * @param {{first: number, last: number, total: number}} range
 * @param {string | number} [previous] The value of the parameter for that page, if there is one.
 * @param {string | number} [next]
 */
function renderPageButtons(name, noun, { first, last, total }, previous, next) {
  /** @type {(label: string, sign: string, value?: string | number) => import("../lib/dom.js").View} */
  const renderButton = (label, sign, value) =>
    h(
      "button.step",
      // A button that is really disabled would drop the focus on the last page.
      {
        "aria-label": `${label} ${noun}`,
        "aria-disabled": value === undefined,
        onclick: (event) => value !== undefined && goToPage(event, name, value),
      },
      sign,
    );
  return h(
    "div.pager",
    { key: name },
    h("span", {}, `${formatNumber(first)}–${formatNumber(last)} of ${formatNumber(total)} ${noun}`),
    renderButton("Previous", "‹", previous),
    renderButton("Next", "›", next),
  );
}

/**
 * Shows a filter that has no field of its own, and clears it on a click.
 * @param {string} name
 * @param {string} [noun]
 */
export function renderFilterChip(name, noun = name) {
  const label = `${noun} ${getParam(name)}`;
  const props = { key: name, "aria-label": `Stop filtering by ${label}`, onclick: () => setFilter(name, "") };
  return getParam(name) !== "" && h("button.button.chip", props, `${label} ×`);
}

/**
 * Changes the page, and scrolls to its top.
 * @param {Event} event
 * @param {string} name
 * @param {string | number} value
 */
function goToPage({ target }, name, value) {
  if (typeof value === "string" && value !== getParam(name) && !previousCursors.has(value)) {
    previousCursors.set(value, getParam(name));
  }
  replaceParams({ [name]: value });
  const list = /** @type {Element} */ (target).closest("section");
  if (list && list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

/**
 * @param {string} route
 * @param {import("../lib/route.js").Params} [query]
 */
export function renderCsvLink(route, query) {
  const href = buildUrl(route, { ...query, limit: "", after: "", format: "csv" });
  return h("a.button", { key: "csv", href, download: "" }, "CSV");
}
