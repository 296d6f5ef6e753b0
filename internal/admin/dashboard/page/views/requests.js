// Recent requests that failed or needed more than one attempt.

import { h } from "../lib/dom.js";
import { formatLatency, formatNumber } from "../lib/format.js";
import { getParam, getParams } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderCsvLink, renderFilterChip, renderSelect } from "../components/controls.js";
import { renderTime } from "../components/feed.js";
import { renderNameLink, renderSessionLink } from "../components/links.js";
import { renderEmptyState, renderPanel } from "../components/panel.js";
import { dropUrlSecrets, extractExit, extractOrigin, renderSearchField } from "../components/search.js";
import { renderBadge, getRequestStyle } from "../components/states.js";
import { renderPagedTable } from "../components/table.js";

/** @import { RequestRecord } from "../lib/types.js" */

/** @type {import("../components/table.js").Column<RequestRecord>[]} */
const columns = [
  { title: "Time", sort: "-time", cell: (r) => renderTime(r.time) },
  { title: "Request", cell: renderRequestLink },
  { title: "Outcome", cell: (r) => renderBadge(getRequestStyle(r)) },
  { title: "Status", sort: "-status", kind: "number", cell: (r) => String(r.status) },
  { title: "Result", kind: "prose", cell: (r) => r.result },
  { title: "Attempts", kind: "number", cell: (r) => formatNumber(r.attempts.length) },
  { title: "Duration", sort: "-duration_ms", kind: "number", cell: (r) => formatLatency(r.duration_ms) },
  { title: "User", cell: (r) => r.user },
  { title: "Session", cell: (r) => r.session && renderSessionLink({ name: r.session, user: r.user }) },
];

/** The exact filters that links from a drawer set. Their parameters have a prefix, as the plain names are the drawer's. */
const exactFilters = ["origin", "exit", "user", "session"];

/** The rows rendered recently, by number. The server may drop one before it is opened. @type {Map<string, RequestRecord>} */
export const renderedRequests = new Map();
const maxRenderedRequests = 500;

/** @param {RequestRecord} request */
function renderRequestLink(request) {
  renderedRequests.delete(String(request.number));
  renderedRequests.set(String(request.number), request);
  const [oldest] = renderedRequests.keys();
  if (renderedRequests.size > maxRenderedRequests) renderedRequests.delete(oldest);
  return renderNameLink(`${request.method} ${request.url}`, { show: "request", request: request.number });
}

export function renderRequestsView() {
  const order = getParam("sort") || "-time";
  const query = {
    ...getParams("q", "id", "origin_q", "exit_q", "user_q", "session_q", "after"),
    ...Object.fromEntries(exactFilters.map((name) => [name, getParam(`of_${name}`)])),
    failed: getParam("state"),
    sort: order,
    limit: 50,
  };
  return renderPanel(
    "requests",
    "Requests that failed or were retried",
    [
      renderSelect("state", "Outcome", { "": "Any outcome", true: "failed", false: "retried" }),
      renderCsvLink("requests", query),
    ],
    h(
      "div.filters",
      { key: "filters" },
      renderSearchField("q", "Find part of a URL", dropUrlSecrets),
      renderSearchField("id", "Attempt id"),
      renderSearchField("origin_q", "Origin", extractOrigin),
      renderSearchField("exit_q", "Exit", extractExit),
      renderSearchField("user_q", "User"),
      renderSearchField("session_q", "Session"),
      exactFilters.map((name) => renderFilterChip(`of_${name}`, name)),
    ),
    renderPagedTable(watchRoute("requests", query, { cacheKey: "requests" }), {
      noun: "requests",
      columns,
      getKey: (r) => String(r.number),
      order,
      isImmutable: true,
      emptyState: renderEmptyState(
        "None since the restart",
        "A request that its first attempt delivers leaves no record.",
      ),
    }),
  );
}
