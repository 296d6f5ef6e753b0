// An origin's traffic over time. Requests are above the axis and blocked attempts below it,
// so that position distinguishes them as well as colour.

import { h } from "../lib/dom.js";
import { formatDateTime, formatNumber, formatPercent } from "../lib/format.js";
import { getSnapshotTime, watchRoute } from "../lib/snapshot.js";

/** @import { Bucket, Counts, Origin } from "../lib/types.js" */

/** @typedef {{name: string, steps: number, step: number, buckets: "minutes" | "hours", total: "last_hour" | "two_days"}} Period */

/** @type {Period} */
export const lastHour = { name: "Last hour", steps: 60, step: 60_000, buckets: "minutes", total: "last_hour" };
/** @type {Period} */
export const twoDays = { name: "Two days", steps: 48, step: 3_600_000, buckets: "hours", total: "two_days" };

const height = 100;
/** The share of the height above the axis, at most. */
const maxShareAboveAxis = 0.8;
/** A single block must show beside a million requests. */
const minBarHeight = 3;

/** Counts by the minute are not kept in the state, so a restart truncates the last hour. @param {Period} period */
function isTruncated(period) {
  const started = watchRoute("status").data?.started;
  return (
    period === lastHour && started !== undefined && getSnapshotTime() - Date.parse(started) < period.steps * period.step
  );
}

/** @param {Period} period */
export const getPeriodName = (period) => (isTruncated(period) ? "Since the restart" : period.name);

/** @param {Period} period */
export const describeNoTraffic = (period) => (isTruncated(period) ? "No traffic since the restart" : "No traffic");

/** Where only tunnels have carried anything, it is their share. @param {Counts} counts */
export const formatDeliveredShare = ({ delivered, unseen, requests }) =>
  delivered === 0 && unseen > 0 ? `${formatPercent(unseen, requests)} tunneled` : formatPercent(delivered, requests);

/** The share of requests that did not fail. It includes those in tunnels, and its word says so. @param {Counts} counts */
export function getHeadline({ delivered, unseen, requests }) {
  const word = unseen === 0 ? "delivered" : delivered === 0 ? "tunneled" : "delivered or tunneled";
  return { word, share: formatPercent(delivered + unseen, requests) };
}

export const tunneledHelp = "Tunneled requests passed through HTTPS, where their status is not visible.";

/** @param {Counts} counts */
export const formatBlockedShare = ({ blocked, attempts }) => formatPercent(blocked, attempts);

/** @param {Counts} counts */
const describeCounts = (counts) =>
  `${formatNumber(counts.delivered)} of ${formatNumber(counts.requests)} requests delivered, ${formatNumber(counts.unseen)} tunneled, ` +
  `${formatNumber(counts.blocked)} of ${formatNumber(counts.attempts)} attempts blocked`;

/**
 * @param {Origin | undefined} origin As its own route gives it.
 * @param {Period} period
 */
export function renderChart(origin, period) {
  const first = Math.floor(getSnapshotTime() / period.step) - period.steps + 1;
  const positioned = (origin?.[period.buckets] ?? [])
    .map((bucket) => ({ bucket, x: Math.floor(Date.parse(bucket.start) / period.step) - first }))
    .filter(({ x }) => x >= 0);
  const above = Math.max(1, ...positioned.map(({ bucket }) => bucket.requests));
  const below = Math.max(0, ...positioned.map(({ bucket }) => bucket.blocked));
  const axis = height * Math.min(maxShareAboveAxis, above / (above + below));
  return h(
    "svg.chart",
    {
      viewBox: `0 0 ${period.steps} ${height}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${getPeriodName(period)}: ${origin ? describeCounts(origin[period.total]) : "loading"}`,
    },
    positioned.map(({ bucket, x }) => renderBars(bucket, x, axis, axis / above)),
    h("line", { x1: 0, x2: period.steps, y1: axis, y2: axis }),
  );
}

/**
 * @param {Bucket} bucket
 * @param {number} x
 * @param {number} axis
 * @param {number} scale
 */
function renderBars(bucket, x, axis, scale) {
  /** @param {number} n */
  const getBarHeight = (n) => (n > 0 ? Math.max(minBarHeight, n * scale) : 0);
  /** @type {(kind: string, y: number, height: number) => import("../lib/dom.js").Leaf} */
  const renderBar = (kind, y, height) => height > 0 && h("rect", { class: kind, x: x + 0.12, width: 0.76, y, height });
  const delivered = getBarHeight(bucket.delivered);
  const tunneled = getBarHeight(bucket.unseen);
  const failed = getBarHeight(bucket.requests - bucket.delivered - bucket.unseen);
  return h(
    "g",
    { key: bucket.start },
    h("title", {}, `${formatDateTime(bucket.start)}: ${describeCounts(bucket)}`),
    h("rect.bucket", { x, width: 1, y: 0, height }),
    renderBar("delivered", axis - delivered, delivered),
    renderBar("tunneled", axis - delivered - tunneled, tunneled),
    renderBar("failed", axis - delivered - tunneled - failed, failed),
    renderBar("blocked", axis, getBarHeight(bucket.blocked)),
  );
}

export function renderChartLegend() {
  return h(
    "ul.legend.series",
    {},
    h("li.delivered", {}, "delivered"),
    h("li.tunneled", { title: tunneledHelp }, "tunneled (HTTPS)"),
    h("li.failed", {}, "failed"),
    h("li.blocked", {}, "blocked attempts"),
  );
}
