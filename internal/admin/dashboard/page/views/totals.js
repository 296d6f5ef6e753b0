// The statistics above the map.

import { h } from "../lib/dom.js";
import {
  formatBytes,
  formatCount,
  getCurrency,
  formatMoney,
  noValue,
  formatNumber,
  formatPercent,
  formatApproximate,
} from "../lib/format.js";
import { getSnapshotTime, watchRoute } from "../lib/snapshot.js";
import { formatBlockedShare, getHeadline } from "../components/chart.js";
import { renderStatistic } from "../components/panel.js";
import { exitStyles, describeShares, listShares } from "../components/states.js";

/** @import { Status } from "../lib/types.js" */

const rateWindowMs = 10_000;

/** @type {{at: number, requests: number}[]} */
let samples = [];

/** Requests a second over the last few responses. @param {Status} status */
function measureRequestRate({ counts: { requests } }) {
  const at = getSnapshotTime();
  // A count above the present one is from before a restart.
  samples = samples.filter((old) => old.at < at - 1000 && old.requests <= requests);
  while (samples[1]?.at <= at - rateWindowMs) samples.shift();
  const [first] = samples;
  samples.push({ at, requests });
  return first ? formatApproximate((1000 * (requests - first.requests)) / (at - first.at)) : noValue;
}

/** @param {Status} status */
function renderExitsStatistic({ exits }) {
  // An exit can be in several pools, so their counts cannot be added.
  const [resting, disabled] = ["resting", "disabled"].map(
    (state) => watchRoute("exits", { state, limit: 1 }).data?.total ?? 0,
  );
  const usable = [formatNumber(Math.max(0, exits - resting - disabled)), h("small", {}, ` of ${formatNumber(exits)}`)];
  return renderStatistic(
    "Usable exits",
    usable,
    describeShares(listShares(exitStyles, { resting, disabled })) || "none in cooldown",
  );
}

function renderUsageStatistic() {
  const { bytes = 0, cost = 0 } = watchRoute("reports/usage", { by: "pool" }).data?.sum ?? {};
  return renderStatistic(
    "Transferred, all time",
    formatBytes(bytes),
    cost > 0 ? `cost ${formatMoney(cost)}${getCurrency() ? "" : " in your currency"}` : "no cost",
  );
}

/** @param {Status} status */
export function renderTotals(status) {
  const { counts, active, queued, sessions, actions } = status;
  const { word, share } = getHeadline(counts);
  return h(
    "dl.statistics.totals",
    {},
    renderStatistic(
      word[0].toUpperCase() + word.slice(1),
      [share, h("small", {}, ` of ${formatNumber(counts.requests)}`)],
      counts.unseen > 0 ? `${formatPercent(counts.unseen, counts.requests)} in HTTPS tunnels` : "requests since start",
    ),
    renderStatistic("Blocked", formatBlockedShare(counts), `of ${formatCount(counts.attempts, "attempt")}`),
    renderStatistic(
      "Requests a second",
      measureRequestRate(status),
      `${formatNumber(active)} active, ${formatNumber(queued)} queued`,
    ),
    renderExitsStatistic(status),
    renderStatistic("Sessions", formatNumber(sessions), `${formatCount(actions.REPIN ?? 0, "repin")} since start`),
    renderUsageStatistic(),
  );
}
