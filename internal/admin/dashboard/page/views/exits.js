// Every exit with its state and the reason, and the pools and lists that they come from.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatTimeUntil, formatCount, formatNumber } from "../lib/format.js";
import { repaint } from "../lib/paint.js";
import { encodeParams, getParam, getParams } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderExitButtons, renderRefreshButton, renderSelectionButtons } from "../components/actions.js";
import { renderCsvLink, renderPoolSelect, renderSelect } from "../components/controls.js";
import { renderExitLink } from "../components/links.js";
import { renderEmptyState, renderStatistic, renderPanel } from "../components/panel.js";
import { extractExit, renderSearchField } from "../components/search.js";
import {
  renderBadge,
  exitStyles,
  getExitReason,
  describeShares,
  renderShareBar,
  listShares,
} from "../components/states.js";
import { renderPagedTable, renderTable } from "../components/table.js";

/** @import { Exit, Pool, Source, Status } from "../lib/types.js" */
/** @import { Column } from "../components/table.js" */

/** The selected ids. They are kept across pages, but not across filters, which could hide some. */
let selection = { filters: "", ids: /** @type {Set<string>} */ (new Set()) };

/**
 * @param {string[]} ids
 * @param {string} label
 */
function renderCheckbox(ids, label) {
  const checked = ids.length > 0 && ids.every((id) => selection.ids.has(id));
  const onchange = () => {
    ids.forEach((id) => (checked ? selection.ids.delete(id) : selection.ids.add(id)));
    repaint();
  };
  return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
}

/** @param {Exit[]} exits Those on the page. @returns {Column<Exit>} */
const createSelectionColumn = (exits) => ({
  title: renderCheckbox(
    exits.map(({ id }) => id),
    "Select all on this page",
  ),
  kind: "checkbox",
  cell: ({ id }) => renderCheckbox([id], `Select ${id}`),
});

/** @type {Column<Exit>[]} */
const columns = [
  { title: "Exit", sort: "id", cell: (x) => renderExitLink(x.id) },
  { title: "State", sort: "state", cell: (x) => renderBadge(exitStyles[x.state]) },
  { title: "Reason", kind: "prose", cell: (x) => x.drop_reason ?? getExitReason(x) },
  { title: "Returns", sort: "-until", cell: (x) => formatTimeUntil(x.until) },
  { title: "Pools", cell: (x) => x.pools.join(", ") },
  { title: "Egress IP", cell: (x) => x.egress },
  { title: "Country", sort: "country", cell: (x) => x.country?.toUpperCase() },
  { title: "ASN", sort: "asn", cell: (x) => (x.asn ? `AS${x.asn}` : "") },
  { title: "Succeeded", sort: "-good", kind: "number", cell: (x) => formatNumber(x.good) },
  { title: "Failed", sort: "-bad", kind: "number", cell: (x) => formatNumber(x.bad) },
  { title: "Sessions", sort: "-pins", kind: "number", cell: (x) => formatNumber(x.pins) },
  { title: "Controls", kind: "buttons", cell: (x) => renderExitButtons(x) },
];

/** @type {Column<Source>[]} */
const sourceColumns = [
  { title: "List", cell: (s) => h("span.name", { title: s.source }, s.source) },
  { title: "Pool", cell: (s) => s.pool },
  { title: "Last read", cell: (s) => formatTimeAgo(s.loaded) },
  { title: "Problem", kind: "prose", cell: renderProblem },
  { title: "Exits", kind: "number", cell: (s) => formatNumber(s.exits) },
  { title: "Lines skipped", kind: "number", cell: (s) => formatNumber(s.skipped) },
];

/** @param {Source} source */
function renderProblem({ error, problems: [first] = [] }) {
  if (error) return renderBadge({ mark: "bad", word: error });
  return first && renderBadge({ mark: "warning", word: `line ${first.line}: ${first.reason}` });
}

/** @param {Pool} pool */
function renderPoolStatistic({ name, exits, states, fallback }) {
  const parts = listShares(exitStyles, states);
  const notes = [describeShares(parts), fallback && `falls back to ${fallback}`].filter(Boolean).join(" · ");
  return renderStatistic(`Pool ${name}`, formatCount(exits, "exit"), renderShareBar(parts), notes);
}

/** @param {Status} status */
export function renderExitsView({ pools, sources }) {
  const order = getParam("sort") || "-until";
  const filters = getParams("q", "state", "drop", "pool");
  const query = { ...filters, after: getParam("after"), sort: order, limit: 50 };
  const watched = watchRoute("exits", query, { cacheKey: "exits" });
  if (selection.filters !== encodeParams(filters)) selection = { filters: encodeParams(filters), ids: new Set() };
  const states = Object.fromEntries(Object.values(exitStyles).map(({ word }) => [word, word]));
  return [
    pools.length > 0 && h("dl.statistics", {}, pools.map(renderPoolStatistic)),
    renderPanel(
      "exits",
      "Exits",
      [
        renderSearchField("q", "Find exit, range or ASN", extractExit),
        renderSelect("state", "State", { "": "Any state", ...states }),
        renderSelect("drop", "Use", { "": "All exits", true: "Fail everywhere" }),
        renderPoolSelect(pools),
        renderCsvLink("exits", query),
      ],
      h(
        "div.filters",
        { key: "selection" },
        renderSelectionButtons([...selection.ids], () => selection.ids.clear()),
        h("span.faint", {}, `${formatNumber(selection.ids.size)} selected`),
      ),
      renderPagedTable(watched, {
        noun: "exits",
        findDetail: ({ id }) => getParam("exit") === id && !filters.drop && watchRoute("exits/{id}", { id }).data,
        columns: [createSelectionColumn(watched.data?.items ?? []), ...columns],
        getKey: (x) => x.id,
        order,
        emptyState: renderEmptyState(
          "No exits yet",
          "Name a list with ",
          h("code", {}, "exits proxies.txt"),
          " in the Caddyfile.",
        ),
      }),
    ),
    sources.length > 0 &&
      renderPanel(
        "lists",
        "Lists",
        renderRefreshButton(),
        renderTable({ id: "lists-table", from: "" }, sourceColumns, sources, (s) => `${s.pool} ${s.source}`),
      ),
  ];
}
