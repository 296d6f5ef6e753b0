// The state of each origin: cards for the overview, and the full table.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatLatency, formatNumber } from "../lib/format.js";
import { buildHash, getParam, getParams } from "../lib/route.js";
import { keepRowOrder } from "../lib/row-order.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderOriginButtons } from "../components/actions.js";
import {
  formatBlockedShare,
  renderChart,
  renderChartLegend,
  formatDeliveredShare,
  getHeadline,
  lastHour,
  describeNoTraffic,
  getPeriodName,
  tunneledHelp,
  twoDays,
} from "../components/chart.js";
import { renderCsvLink, renderSegments, renderSelect } from "../components/controls.js";
import { renderOriginLink } from "../components/links.js";
import { renderEmptyState, renderWhenLoaded, renderPanel } from "../components/panel.js";
import { extractOrigin, renderSearchField } from "../components/search.js";
import { renderBadge, originStyles } from "../components/states.js";
import { renderPagedTable } from "../components/table.js";

/** @import { Origin } from "../lib/types.js" */

/** A list of origins has no buckets, so each chart takes a call of its own. @param {Origin} origin */
const watchHistory = ({ origin }) => watchRoute("origins/{id}", { id: origin }).data;

/** @param {Origin} origin */
const getOriginKey = ({ origin }) => origin;

export function renderOriginCards() {
  const period = getParam("period") ? twoDays : lastHour;
  const watched = watchRoute("origins", { sort: `-${period.total}.requests`, limit: 6 }, { cacheKey: "cards" });
  /** @param {Origin} origin */
  const renderCard = (origin) => {
    origin = watchHistory(origin) ?? origin;
    const counts = origin[period.total];
    const { word, share } = getHeadline(counts);
    return h(
      "li",
      { key: origin.origin },
      h("div", {}, renderOriginLink(origin.origin), renderBadge(originStyles[origin.diagnosis])),
      renderChart(watchHistory(origin), period),
      h(
        "div.faint",
        {},
        counts.requests > 0
          ? h("span", {}, h("b", {}, share), ` of ${formatNumber(counts.requests)} ${word}`)
          : describeNoTraffic(period),
        counts.attempts > 0 && h("span", {}, h("b", {}, formatBlockedShare(counts)), " blocked"),
      ),
    );
  };
  return renderPanel(
    "cards",
    "Busiest origins",
    [
      renderChartLegend(),
      renderSegments("period", "Period", { "": getPeriodName(lastHour), days: twoDays.name }),
      h("a", { href: buildHash({ view: "origins" }) }, "All origins"),
    ],
    renderWhenLoaded(watched, ({ items }) =>
      h("ul.cards", {}, keepRowOrder({ id: "cards", from: watched.from }, items, getOriginKey).map(renderCard)),
    ),
  );
}

/** @returns {import("../components/table.js").Column<Origin>[]} */
const createColumns = () => [
  { title: "Origin", sort: "origin", cell: (o) => renderOriginLink(o.origin) },
  {
    title: "Diagnosis",
    sort: "diagnosis",
    cell: (o) => [
      renderBadge(originStyles[o.diagnosis]),
      h("small", {}, o.since && `changed ${formatTimeAgo(o.since)}`),
    ],
  },
  ...[lastHour, twoDays].flatMap((period) => createPeriodColumns(period)),
  {
    title: "Exits",
    sort: "-blocked",
    kind: "number",
    cell: (o) => [
      `${formatNumber(o.proven)} proven`,
      h("small", {}, `${formatNumber(o.blocked)} blocked`),
      h("small", {}, `of ${formatNumber(o.pairs)} tried`),
    ],
  },
  { title: "Latency", sort: "-latency_ms", kind: "number", cell: (o) => formatLatency(o.latency_ms) },
  { title: "Controls", kind: "buttons", cell: (o) => renderOriginButtons(o) },
];

/**
 * @param {import("../components/chart.js").Period} period
 * @returns {import("../components/table.js").Column<Origin>[]}
 */
function createPeriodColumns(period) {
  const { total } = period;
  /** @type {(share: string, of: number) => import("../lib/dom.js").Child} */
  const renderShareOfTotal = (share, of) => [share, h("small", {}, `of ${formatNumber(of)}`)];
  return [
    {
      title: getPeriodName(period),
      sort: `-${total}.requests`,
      kind: "plot",
      cell: (o) => renderChart(watchHistory(o), period),
    },
    {
      title: "Delivered",
      sort: `${total}_delivered_share`,
      kind: "number",
      cell: (o) => [
        formatDeliveredShare(o[total]),
        h("small", {}, `of ${formatNumber(o[total].requests)}`),
        o[total].unseen > 0 &&
          o[total].delivered > 0 &&
          h("small", { title: tunneledHelp }, `${formatNumber(o[total].unseen)} tunneled`),
      ],
    },
    {
      title: "Blocked",
      sort: `-${total}_blocked_share`,
      kind: "number",
      cell: (o) => renderShareOfTotal(formatBlockedShare(o[total]), o[total].attempts),
    },
  ];
}

export function renderOriginsView() {
  const order = getParam("sort") || "-last_hour.requests";
  const query = { ...getParams("q", "after"), diagnosis: getParam("state"), sort: order, limit: 15 };
  const diagnoses = Object.fromEntries(Object.entries(originStyles).map(([value, { word }]) => [value, word]));
  return renderPanel(
    "origins",
    "Origins",
    [
      renderChartLegend(),
      renderSearchField("q", "Find origin", extractOrigin),
      renderSelect("state", "Diagnosis", { "": "Any diagnosis", ...diagnoses }),
      renderCsvLink("origins", query),
    ],
    renderPagedTable(watchRoute("origins", query, { cacheKey: "origins" }), {
      noun: "origins",
      findDetail: watchHistory,
      columns: createColumns(),
      getKey: getOriginKey,
      order,
      emptyState: renderEmptyState("No origins yet", "A site shows here with its first request through the proxy."),
    }),
  );
}
