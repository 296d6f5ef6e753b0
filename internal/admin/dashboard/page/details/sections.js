// Parts that several kinds of detail share.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatTimeUntil } from "../lib/format.js";
import { getDrawerKey, buildHash, getParam } from "../lib/route.js";
import { getEvents } from "../lib/stream.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderPager } from "../components/controls.js";
import { renderNameLink } from "../components/links.js";
import { renderWhenLoaded } from "../components/panel.js";
import { renderBadge, getPairStyle } from "../components/states.js";
import { renderTable } from "../components/table.js";
import { renderEventList } from "../views/events.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Cell, Failure, Page } from "../lib/types.js" */

/**
 * A page of the pairs that match, the lowest scores first.
 * @param {import("../lib/route.js").Params} filters
 */
export function watchPairs(filters) {
  return watchRoute(
    "matrix",
    { ...filters, sort: "score", limit: 25, after: getParam("pair_after") },
    { cacheKey: getDrawerKey() },
  );
}

/**
 * @param {string} title
 * @param {...Child} content
 */
export const renderSection = (title, ...content) => h("section", { key: title }, h("h3", {}, title), ...content);

/** They come first in a detail, where nothing that they change can move them. @param {...Child} buttons */
export const renderControls = (...buttons) => h("div.controls", { key: "controls" }, ...buttons);

/**
 * @param {import("../components/states.js").StateStyle} style
 * @param {string} [reason]
 */
export function renderStateSummary(style, reason) {
  const lines = [style.meaning && h("p", {}, style.meaning), reason && h("p.cause", {}, reason)];
  return h("div.verdict", { key: "verdict", class: style.mark }, renderBadge(style), lines);
}

/**
 * @param {import("../lib/snapshot.js").Watched<Page<Cell>>} watched
 * @param {"exit" | "origin"} side The name that differs between the pairs.
 */
export function renderPairTable(watched, side) {
  /** @type {import("../components/table.js").Column<Cell>[]} */
  const columns = [
    {
      title: side === "exit" ? "Exit" : "Origin",
      cell: (pair) => renderNameLink(pair[side], { show: "pair", exit: pair.exit, origin: pair.origin }),
    },
    { title: "State", cell: (pair) => renderBadge(getPairStyle(pair)) },
    { title: "Score", kind: "number", cell: (pair) => pair.trials > 0 && pair.score.toFixed(2) },
    { title: "Cooldown ends", kind: "number", cell: (pair) => formatTimeUntil(pair.until) },
  ];
  const list = { id: "pairs", from: watched.from };
  return renderWhenLoaded(watched, (page) => [
    page.total > 0
      ? renderTable(list, columns, page.items, (pair) => pair[side])
      : h("p.faint", {}, "None has been tried."),
    renderPager(page, `${side}s`, "pair_after"),
  ]);
}

/** @param {import("../lib/route.js").Params} filters */
export function renderRequestsLink(filters) {
  return h(
    "p.more",
    { key: "requests" },
    h("a", { href: buildHash({ view: "requests", ...filters }) }, "Its failed and retried requests"),
  );
}

/**
 * @param {string} origin
 * @param {Failure[]} failures
 */
export function renderFailureSection(origin, failures) {
  /** @type {import("../components/table.js").Column<Failure>[]} */
  const columns = [
    { title: "When", cell: ({ time }) => formatTimeAgo(time) },
    { title: "Exit", cell: ({ exit }) => renderNameLink(exit, { show: "pair", exit, origin }) },
    {
      title: "Why",
      kind: "prose",
      cell: ({ status, rule }) => (!status || rule.includes(`${status}`) ? rule : `${status}, ${rule}`),
    },
  ];
  const latest = failures.toSorted((a, b) => Date.parse(b.time) - Date.parse(a.time));
  return (
    latest.length > 0 &&
    renderSection(
      "Last failures",
      renderTable({ id: "failures", from: getDrawerKey(), isImmutable: true }, columns, latest, (f) => f.time + f.exit),
    )
  );
}

/** @param {(event: import("../lib/stream.js").Entry) => boolean} isRelated */
export function renderEventSection(isRelated) {
  const entries = getEvents().filter(isRelated).slice(0, 10);
  return (
    entries.length > 0 &&
    renderSection("Recent events", renderEventList({ id: "related-events", from: getDrawerKey() }, entries))
  );
}
