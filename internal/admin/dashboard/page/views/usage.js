// Traffic and its cost, and how much of each budget is left.

import { h } from "../lib/dom.js";
import {
  formatTimeUntil,
  formatBytes,
  formatCount,
  getCurrency,
  formatMoney,
  formatNumber,
  formatPercent,
} from "../lib/format.js";
import { getParam, getParams } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import {
  renderCsvLink,
  renderDayField,
  renderPoolSelect,
  renderSegments,
  renderSelect,
} from "../components/controls.js";
import { tunneledHelp } from "../components/chart.js";
import { renderDayChart } from "../components/days.js";
import { renderOriginLink } from "../components/links.js";
import { renderEmptyState, renderStatistic, renderPanel } from "../components/panel.js";
import { extractExit, extractOrigin, renderSearchField } from "../components/search.js";
import { renderShareBar } from "../components/states.js";
import { renderPagedTable } from "../components/table.js";
import { renderCachePanel } from "./cache.js";
import { renderUsersPanel } from "./users.js";

/** @import { Budget, Pool, Status, Usage } from "../lib/types.js" */

/** The share of a budget at which the server warns. */
const warningShare = 0.8;

/** The rows that stand for no single name. @type {Map<string, string>} */
const remainderHelp = new Map([
  ["(none)", "no login, or no cohort"],
  ["(no exit)", "served by the cache or an asset rule"],
  ["(other)", "no longer kept by name"],
  ["(earlier)", "before the first recorded day"],
]);

/**
 * @param {string} by
 * @param {(field: Exclude<keyof Usage, "name">) => number} getTotal
 * @returns {import("../components/table.js").Column<Usage>[]}
 */
function createColumns(by, getTotal) {
  /** @param {Usage} usage */
  const renderName = ({ name }) => {
    if (remainderHelp.has(name)) return [name, h("span.faint", {}, ` ${remainderHelp.get(name)}`)];
    return by === "origin" ? renderOriginLink(name) : h("bdi.name", { title: name }, name);
  };
  /** @type {(title: string, field: Exclude<keyof Usage, "name">, format: (n: number) => string, help?: string) => import("../components/table.js").Column<Usage>} */
  const createColumn = (title, field, format, help) => ({
    title,
    help,
    sort: `-${field}`,
    kind: "number",
    cell: (u) => format(u[field]),
  });
  const savings = [
    createColumn("Saved", "bytes_saved", formatBytes),
    createColumn("Cost saved", "cost_saved", formatMoney),
  ];
  return [
    { title: "Name", sort: "name", kind: "prose", cell: renderName },
    createColumn("Attempts", "requests", formatNumber, "Retries and block probes included."),
    createColumn("Delivered", "delivered", formatNumber),
    createColumn("Tunneled", "unseen", formatNumber, tunneledHelp),
    createColumn("Blocked", "blocked", formatNumber),
    ...(getTotal("probes") > 0 ? [createColumn("Block probes", "probes", formatNumber)] : []),
    createColumn("Transferred", "bytes", formatBytes),
    createColumn("Cost", "cost", formatMoney),
    createColumn("Cost of blocks", "blocked_cost", formatMoney),
    createColumn(
      "Cost per 1,000",
      "cost_per_thousand_delivered",
      formatMoney,
      "For each 1,000 requests delivered or tunneled.",
    ),
    ...(getTotal("bytes_saved") > 0 ? savings : []),
  ];
}

/**
 * @param {string} pool
 * @param {Budget} budget
 */
function renderBudgetStatistic(pool, { used, bytes: limit, period, renews }) {
  const bar = renderShareBar([
    { mark: used >= limit ? "bad" : used >= warningShare * limit ? "warning" : "good", word: "used", n: used },
    { mark: "blank", word: "left", n: Math.max(0, limit - used) },
  ]);
  const value = [formatPercent(used, limit), h("small", {}, ` of ${formatBytes(limit)}/${period}`)];
  return renderStatistic(
    `Budget of ${pool}`,
    value,
    bar,
    `${formatBytes(used)} used, renews ${formatTimeUntil(renews)}`,
  );
}

/**
 * @param {Pool[]} pools
 * @param {(field: Exclude<keyof Usage, "name">) => number} getTotal
 */
function renderStatistics(pools, getTotal) {
  const [cost, saved] = [getTotal("cost"), getTotal("bytes_saved")];
  const unit = getCurrency() ? "at your prices" : "in the currency of your prices";
  const savedCount = getTotal("cache_hits") + getTotal("assets_denied");
  return h(
    "dl.statistics",
    {},
    renderStatistic(
      "Transferred",
      formatBytes(getTotal("bytes")),
      `in ${formatCount(getTotal("requests"), "attempt")}`,
    ),
    renderStatistic(
      "Cost",
      formatMoney(cost),
      cost > 0 || pools.some((pool) => pool.price_per_gb) ? unit : "set a price to see it",
    ),
    renderStatistic(
      "Cost of blocks",
      formatMoney(getTotal("blocked_cost")),
      formatCount(getTotal("blocked"), "blocked attempt"),
    ),
    savedCount > 0 &&
      renderStatistic(
        "Saved",
        [formatBytes(saved), h("small", {}, ` ${formatMoney(getTotal("cost_saved"))}`)],
        `${formatCount(savedCount, "request")} needed no exit`,
      ),
    pools.flatMap(({ name, budgets = [] }) => budgets.map((budget) => renderBudgetStatistic(name, budget))),
  );
}

/** Names the user, the pool and the period that the totals are for. @param {import("../lib/route.js").Params} usageFilter */
function describeFilter({ user, pool, since, until }) {
  const period = since || until ? `${since || "first day"} to ${until || "today"}` : "all time";
  return [user ? `user ${user}` : "all users", pool && `pool ${pool}`, period].filter(Boolean).join(", ");
}

/** @param {Pool[]} pools */
function renderFilters(pools) {
  const known = watchRoute("reports/usage", { by: "user", sort: "name", limit: 10_000 }).data?.items ?? [];
  const users = Object.fromEntries(known.map(({ name }) => [name, name]));
  return h(
    "div.filters",
    { key: "filters" },
    renderDayField("since", "From"),
    renderDayField("until", "to"),
    renderSelect("of_user", "User", { ...users, "": "All users" }),
    renderPoolSelect(pools),
    h("span.faint", {}, "Days are in UTC."),
  );
}

/** @param {import("../lib/route.js").Params} usageFilter */
function renderDays(usageFilter) {
  const items = watchRoute("reports/usage", { ...usageFilter, by: "day" }, { cacheKey: "days" }).data?.items ?? [];
  const dated = items.filter(({ name }) => !remainderHelp.has(name));
  return dated.length > 0 && renderDayChart(dated);
}

/** @param {Status} status */
export function renderUsageView({ pools }) {
  const by = getParam("by") || "pool";
  const order = getParam("sort") || (by === "day" ? "-name" : "-bytes");
  // Exits' usage is not kept by day, so it cannot be filtered.
  const usageFilter = by === "exit" ? {} : { ...getParams("since", "until", "pool"), user: getParam("of_user") };
  const query = { ...getParams("q", "after"), ...usageFilter, by, sort: order, limit: 50 };
  const watched = watchRoute("reports/usage", query, { cacheKey: `usage by ${by}` });
  /** @param {Exclude<keyof Usage, "name">} field */
  const getTotal = (field) => watched.data?.sum[field] ?? 0;
  return [
    renderStatistics(pools, getTotal),
    renderPanel(
      "names",
      `Usage: ${describeFilter(usageFilter)}`,
      [
        renderSegments("by", "Sum by", {
          "": "Pool",
          cohort: "Cohort",
          origin: "Origin",
          exit: "Exit",
          user: "User",
          day: "Day",
        }),
        renderSearchField("q", "Find name", { exit: extractExit, origin: extractOrigin }[by]),
        renderCsvLink("reports/usage", query),
      ],
      by !== "exit" && [renderFilters(pools), renderDays(usageFilter)],
      renderPagedTable(watched, {
        noun: "names",
        columns: createColumns(by, getTotal),
        getKey: (usage) => usage.name,
        order,
        emptyState: renderEmptyState("No usage yet", "Requests and bytes are counted from the first request."),
      }),
    ),
    renderCachePanel(),
    renderUsersPanel(),
  ];
}
