// Usage day by day, as bars.

import { h } from "../lib/dom.js";
import { formatBytes, formatCount, formatMoney } from "../lib/format.js";

/** @import { Usage } from "../lib/types.js" */

const dayMs = 86_400_000;
const height = 100;
/** A few days must not fill the whole width. */
const minDays = 14;

/** The day in UTC, as the server names it. @param {number} time */
const formatUtcDate = (time) => new Date(time).toISOString().slice(0, 10);

/** @param {Usage[]} days In their order, and at least one. */
export function renderDayChart(days) {
  const last = Date.parse(days[days.length - 1].name);
  const first = Math.min(Date.parse(days[0].name), last - (minDays - 1) * dayMs);
  const maxBytes = Math.max(1, ...days.map((day) => day.bytes));
  /** @param {Usage} day */
  const renderBar = (day) => {
    const [x, size] = [(Date.parse(day.name) - first) / dayMs, Math.max(1, (height * day.bytes) / maxBytes)];
    const details = [
      formatBytes(day.bytes),
      formatCount(day.requests, "attempt"),
      day.cost > 0 && `cost ${formatMoney(day.cost)}`,
    ];
    return h(
      "g",
      { key: day.name },
      h("title", {}, `${day.name}: ${details.filter(Boolean).join(", ")}`),
      h("rect.bucket", { x, width: 1, y: 0, height }),
      h("rect.delivered", { x: x + 0.12, width: 0.76, y: height - size, height: size }),
    );
  };
  const label = `Transferred each day, up to ${formatBytes(maxBytes)}`;
  const viewBox = `0 0 ${(last - first) / dayMs + 1} ${height}`;
  return h(
    "div.days",
    { key: "days" },
    h("svg.chart", { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": label }, days.map(renderBar)),
    h(
      "div.axis",
      { "aria-hidden": true },
      [formatUtcDate(first), label, formatUtcDate(last)].map((text) => h("span", {}, text)),
    ),
  );
}
