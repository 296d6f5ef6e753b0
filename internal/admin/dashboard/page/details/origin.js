// One origin: its diagnosis, its traffic and its last failures.

import { h } from "../lib/dom.js";
import {
  formatTimeAgo,
  formatTimeUntil,
  formatCount,
  formatLatency,
  formatNumber,
  formatRate,
  formatDuration,
} from "../lib/format.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderOriginButtons, renderForgetLimitButton, renderPurgeButton } from "../components/actions.js";
import {
  formatBlockedShare,
  renderChart,
  renderChartLegend,
  getHeadline,
  lastHour,
  describeNoTraffic,
  getPeriodName,
  twoDays,
} from "../components/chart.js";
import { renderExitLink } from "../components/links.js";
import { renderDefinitions, renderWhenLoaded } from "../components/panel.js";
import { originStyles } from "../components/states.js";
import {
  renderControls,
  renderEventSection,
  renderFailureSection,
  renderRequestsLink,
  renderSection,
  renderStateSummary,
} from "./sections.js";
import { renderShapeSections } from "./shapes.js";

/** @import { Origin } from "../lib/types.js" */

/** @param {Origin} origin */
function renderDescription(origin) {
  return renderDefinitions({
    Diagnosed: formatTimeAgo(origin.since),
    Ends: formatTimeUntil(origin.until),
    Exits: `${formatNumber(origin.proven)} proven, ${formatNumber(origin.blocked)} blocked, of ${formatNumber(origin.pairs)} tried`,
    "Rate limit": formatRate(origin.rate),
    Queued: origin.queued > 0 && formatCount(origin.queued, "request"),
    Latency: formatLatency(origin.latency_ms),
    "Last used": formatTimeAgo(origin.last_used),
  });
}

/** @param {number} [requests] */
const formatHourlyRate = (requests) =>
  requests ? `${formatCount(Math.round(requests), "request")} an hour` : undefined;

/**
 * @param {string} origin
 * @param {import("../lib/types.js").Limit} limit
 */
function renderLimitSection(
  origin,
  { text, source, allowances, banned, lead, asked_per_hour, pages_per_hour, exits_to_add },
) {
  return renderSection(
    "Limit",
    h("p", {}, text),
    renderDefinitions({
      Demand: formatHourlyRate(asked_per_hour),
      Capacity: formatHourlyRate(pages_per_hour),
      "Exits to add": exits_to_add ? formatNumber(exits_to_add) : undefined,
      "Banned for volume": banned > 0 && `${formatNumber(banned)} of ${formatNumber(allowances)}`,
      "Canary exit": lead && [renderExitLink(lead), h("small", {}, "runs ahead to find the limit")],
    }),
    source !== "set" && renderControls(renderForgetLimitButton(origin)),
  );
}

/**
 * @param {Origin} origin
 * @param {import("../components/chart.js").Period} period
 */
function renderTraffic(origin, period) {
  const counts = origin[period.total];
  const { word, share } = getHeadline(counts);
  const summary = `${share} of ${formatNumber(counts.requests)} ${word}, ${formatBlockedShare(counts)} blocked`;
  const start = `${formatDuration((period.steps * period.step) / 1000)} ago`;
  return renderSection(
    getPeriodName(period),
    h("p", {}, counts.requests + counts.attempts > 0 ? summary : describeNoTraffic(period)),
    renderChart(origin, period),
    h("div.axis", { "aria-hidden": true }, h("span", {}, start), h("span", {}, "now")),
    period === twoDays && renderChartLegend(),
  );
}

/**
 * @param {string} name
 * @returns {import("./drawer.js").Detail}
 */
export function renderOriginDetail(name) {
  const body = renderWhenLoaded(watchRoute("origins/{id}", { id: name }), (origin) => [
    renderControls(
      renderOriginButtons(origin, ["15m", "1h", "24h"]),
      watchRoute("cache").data?.enabled && renderPurgeButton(name),
    ),
    renderStateSummary(originStyles[origin.diagnosis], origin.reason),
    renderRequestsLink({ of_origin: name }),
    origin.limit && renderLimitSection(name, origin.limit),
    renderSection("About", renderDescription(origin)),
    ...renderShapeSections(origin),
    renderTraffic(origin, lastHour),
    renderTraffic(origin, twoDays),
    renderFailureSection(name, origin.failures ?? []),
    renderEventSection((event) => event.origin === name),
  ]);
  return { kind: "Origin", title: h("bdi", {}, name), body };
}
