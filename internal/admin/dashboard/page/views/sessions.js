// Sessions with their pins and last decisions, under statistics on their affinity.

import { h } from "../lib/dom.js";
import {
  formatTimeAgo,
  formatCount,
  formatNumber,
  formatPercent,
  formatApproximate,
  formatDuration,
} from "../lib/format.js";
import { getParam, getParams } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderCsvLink, renderSelect } from "../components/controls.js";
import { renderExitLink, renderSessionLink } from "../components/links.js";
import { renderEmptyState, renderStatistic, renderPanel } from "../components/panel.js";
import { renderSearchField } from "../components/search.js";
import { actionStyles, renderBadge, renderIcon, renderLegend, getSessionStyle } from "../components/states.js";
import { renderPagedTable } from "../components/table.js";

/** @import { Affinity, Session } from "../lib/types.js" */

/** @type {import("../components/table.js").Column<Session>[]} */
const columns = [
  { title: "Session", sort: "name", cell: renderSessionLink },
  { title: "User", sort: "user", cell: (s) => s.user },
  { title: "State", sort: "-demoted", cell: (s) => renderBadge(getSessionStyle(s)) },
  { title: "Pinned to", sort: "exit", cell: (s) => renderExitLink(s.exit) },
  { title: "Decisions", cell: (s) => s.decisions.slice(-8).map(({ action }) => renderIcon(actionStyles[action])) },
  { title: "Last decision", kind: "prose", cell: describeLastDecision },
  { title: "Requests", sort: "-requests", kind: "number", cell: (s) => formatNumber(s.requests) },
  { title: "Repins", sort: "-repins", kind: "number", cell: (s) => formatNumber(s.repins) },
  { title: "Last used", sort: "-last_used", kind: "number", cell: (s) => formatTimeAgo(s.last_used) },
];

/** @param {Session} session */
function describeLastDecision({ decisions }) {
  const last = decisions.at(-1);
  return last && `${actionStyles[last.action].word}: ${last.reason}`;
}

/** @param {Affinity} report */
function renderStatistics(report) {
  const failureRates = `${formatPercent(report.failure_rate_before_repin, 1)} → ${formatPercent(report.failure_rate_after_repin, 1)}`;
  return h(
    "dl.statistics",
    {},
    renderStatistic("A healthy pin lasts", formatDuration(report.healthy_pairing_lifetime_seconds), "on average"),
    renderStatistic("Exits used a day", formatApproximate(report.exits_per_session_per_day), "for each session"),
    renderStatistic(
      "Blocks that moved a session",
      formatPercent(report.soft_block_repin_share, 1),
      `of ${formatCount(report.soft_blocks, "soft block")}`,
    ),
    renderStatistic(
      "Failure rate around a repin",
      failureRates,
      `before and after, over ${formatCount(report.repins, "repin")}`,
    ),
  );
}

/** @param {import("../lib/types.js").Status} status */
export function renderSessionsView({ sessions }) {
  const order = getParam("sort") || "-demoted";
  const query = { ...getParams("q", "after"), demoted: getParam("state"), sort: order, limit: 50 };
  const report = watchRoute("reports/affinity").data;
  const example = h("code", {}, "session-NAME");
  return [
    sessions > 0 && report && renderStatistics(report),
    renderPanel(
      "sessions",
      "Sessions",
      [
        renderLegend(actionStyles),
        renderSearchField("q", "Find session"),
        renderSelect("state", "State", { "": "Any state", false: "active", true: "demoted" }),
        renderCsvLink("sessions", query),
      ],
      renderPagedTable(watchRoute("sessions", query, { cacheKey: "sessions" }), {
        noun: "sessions",
        findDetail: ({ name, user = "" }) =>
          getParam("session") === name &&
          getParam("user") === user &&
          watchRoute("sessions/{id}", { id: name, user }).data,
        columns,
        getKey: (s) => JSON.stringify([s.user, s.name]),
        order,
        emptyState: renderEmptyState(
          "No sessions yet",
          "A client that gives ",
          example,
          " as its proxy user keeps one exit.",
        ),
      }),
    ),
  ];
}
