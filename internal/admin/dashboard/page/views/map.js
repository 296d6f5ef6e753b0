// The heat map's panel: its filters, its legend and its two pagers. Only one page of it is ever loaded.

import { h } from "../lib/dom.js";
import { getParam, getParams } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import {
  renderPoolSelect,
  renderFilterChip,
  renderOffsetPager,
  renderSegments,
  renderSelect,
} from "../components/controls.js";
import { renderWhenLoaded, renderNoMatch, renderPanel } from "../components/panel.js";
import { extractExit, extractOrigin, renderSearchField } from "../components/search.js";
import { renderLegend, pairStyles } from "../components/states.js";
import { countFittingColumns, renderGrid } from "./grid.js";

const groupings = { "": "Exit", range: "Range", asn: "ASN", gateway: "Gateway", cohort: "Cohort" };
const classKinds = Object.keys(groupings).filter(Boolean);
const defaultRowCount = 20;

/** @param {import("../lib/types.js").Status} status */
export function renderMap({ pools }) {
  const query = {
    ...getParams(
      "by",
      "q",
      "pool",
      "state",
      "sort",
      "offset",
      "origin_q",
      "origin_sort",
      "origin_offset",
      ...classKinds,
    ),
    limit: getParam("limit") || defaultRowCount,
    origin_state: getParam("state"),
    origin_limit: countFittingColumns(),
  };
  const watched = watchRoute("heatmap", query, { cacheKey: "map" });
  return renderPanel(
    "map",
    "Exits × origins",
    [h("span.faint", {}, "Group by"), renderSegments("by", "Group by", groupings)],
    renderFilters(pools),
    renderLegend(pairStyles),
    renderWhenLoaded(watched, (page) => [
      page.items.length > 0 && page.origins.items.length > 0 ? renderGrid(page, watched) : renderNoMatch(),
      renderFooter(page),
    ]),
  );
}

/** @param {import("../lib/types.js").Pool[]} pools */
function renderFilters(pools) {
  return h(
    "div.filters",
    { key: "filters" },
    renderSearchField("q", "Find exit, range or ASN", extractExit),
    classKinds.map((kind) => renderFilterChip(kind)),
    renderSelect("sort", "Order of rows", { "": "Worst first", busiest: "Busiest first", name: "By name" }),
    renderSelect("state", "Rows to show", {
      "": "Any state",
      "doubtful,resting,burned": "Failing",
      burned: "Burned",
      paced: "Paced",
      proven: "Proven",
    }),
    renderPoolSelect(pools),
    h("span.gap"),
    renderSearchField("origin_q", "Find origin", extractOrigin),
    renderSelect("origin_sort", "Order of origins", {
      "": "Busiest origins",
      worst: "Worst origins",
      name: "Origins by name",
    }),
  );
}

/** @param {import("../lib/types.js").Heatmap} page */
function renderFooter(page) {
  return h(
    "footer",
    {},
    page.total > defaultRowCount &&
      renderSelect("limit", "Rows on a page", { "": `${defaultRowCount} rows`, 50: "50 rows", 100: "100 rows" }),
    renderOffsetPager(page, page.by === "exit" ? "exits" : "groups", "offset"),
    renderOffsetPager(page.origins, "origins", "origin_offset"),
  );
}
