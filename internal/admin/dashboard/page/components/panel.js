// Frames for content, and their placeholders while there is none.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { buildHash, getParam } from "../lib/route.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @param {string} id
 * @param {string} title
 * @param {Child} tools
 * @param {...Child} content
 */
export function renderPanel(id, title, tools, ...content) {
  return h(
    "section.panel",
    { id, key: id, "aria-label": title, tabindex: -1, "data-focus-fallback": true },
    h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)),
    ...content,
  );
}

/**
 * @param {string} headline
 * @param {...Child} help
 */
export const renderEmptyState = (headline, ...help) =>
  h("div.empty", {}, h("strong", {}, headline), h("p", {}, ...help));

const renderClearFiltersLink = () => h("a", { href: buildHash({ view: getParam("view") }) }, "Clear the filters");

export const renderNoMatch = () => renderEmptyState("Nothing matches", renderClearFiltersLink());

/**
 * @template T
 * @param {import("../lib/snapshot.js").Watched<T>} watched
 * @param {(data: T) => Child} renderContent
 * @returns {Child}
 */
export function renderWhenLoaded({ data, error }, renderContent) {
  return data ? renderContent(data) : renderPlaceholder(error);
}

/** Replaces a response that has not arrived. @param {Error} [error] */
export function renderPlaceholder(error) {
  if (!error) return h("div.empty", { "aria-busy": true }, "Loading…");
  if (!(error instanceof ApiError))
    return renderEmptyState("No response", "It loads when the server is reachable again.");
  return renderEmptyState(
    error.status === 404 ? "Not found" : "Request rejected",
    error.message,
    h("br"),
    renderClearFiltersLink(),
  );
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {...Child} notes
 */
export function renderStatistic(label, value, ...notes) {
  const title = notes.filter((note) => typeof note === "string").join("");
  return h("div.statistic", {}, h("dt", {}, label), h("dd.value", {}, value), h("dd.notes", { title }, ...notes));
}

/** Labels and values. One without a value is omitted. @param {Record<string, Child>} values */
export function renderDefinitions(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl.definitions",
    {},
    given.map(([label, value]) => h("div", { key: label }, h("dt", {}, label), h("dd", {}, value))),
  );
}
