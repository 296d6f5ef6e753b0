// Changes of state as they happen.

import { h } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { encodeParams, buildHash, getParam, getParams } from "../lib/route.js";
import { retainRows } from "../lib/row-order.js";
import { getEvents, maxEvents } from "../lib/stream.js";
import { renderSelect } from "../components/controls.js";
import { renderFeedItem, renderTime } from "../components/feed.js";
import { renderExitLink, renderOriginLink, renderSessionLink } from "../components/links.js";
import { renderEmptyState, renderNoMatch, renderPanel } from "../components/panel.js";
import { extractExit, renderSearchField } from "../components/search.js";
import { renderBadge, levelStyles } from "../components/states.js";
import { renderTable } from "../components/table.js";

/** @import { Entry } from "../lib/stream.js" */

/** @type {Partial<Record<string, import("../components/states.js").Mark>>} */
const marks = {
  exit_rested: "ejected",
  exit_returned: "good",
  pair_rested: "ejected",
  pair_burned: "bad",
  pair_paced: "throttled",
  pair_recovered: "good",
  origin_paced: "throttled",
  limit_learned: "throttled",
  origin_down: "bad",
  origin_recovered: "good",
  network_up: "good",
  session_demoted: "bad",
  session_restored: "good",
};

const renderNoEvents = () =>
  renderEmptyState("No events yet", "Each cooldown, quarantine, repin and recovery shows here as it happens.");

/** @param {Entry} event */
const renderKind = ({ kind, level }) =>
  renderBadge({ mark: marks[kind] ?? levelStyles[level].mark, word: kind.replaceAll("_", " ") });

/** @param {Entry} event */
function renderSubjects({ session, user, exit, origin, pool }) {
  const names = [
    session && renderSessionLink({ name: session, user }),
    exit && renderExitLink(exit),
    origin && renderOriginLink(origin),
  ];
  return [...names, pool && h("span", {}, `pool ${pool}`)];
}

/** @param {Entry} event */
const getEventKey = ({ key }) => key;

/**
 * @param {import("../lib/row-order.js").List} list
 * @param {Entry[]} entries
 */
export function renderEventList(list, entries) {
  const items = retainRows(list, entries, getEventKey).map((event) =>
    renderFeedItem(event.key, event, renderKind(event), renderSubjects(event)),
  );
  return h("ul.feed", { id: list.id }, items);
}

export function renderRecentEvents() {
  const all = h("a", { href: buildHash({ view: "events" }) }, "All events");
  const latest = getEvents().slice(0, 30);
  return renderPanel(
    "recent",
    "Live events",
    all,
    latest.length > 0 ? renderEventList({ id: "live", from: "" }, latest) : renderNoEvents(),
  );
}

/** @type {import("../components/table.js").Column<Entry>[]} */
const columns = [
  { title: "Time", cell: (event) => renderTime(event.time) },
  { title: "Event", cell: renderKind },
  { title: "About", cell: (event) => h("span.subjects", {}, renderSubjects(event)) },
  { title: "Reason", cell: (event) => event.reason, kind: "prose" },
  { title: "Until", cell: ({ until }) => until && formatDateTime(until) },
];

/** @param {Entry} event */
function matchesFilters({ kind, level, reason, exit, origin, session, pool }) {
  const text = [kind.replaceAll("_", " "), reason, exit, origin, session, pool].join(" ").toLowerCase();
  const onOrigin = [origin, ""].includes(getParam("of_origin"));
  return onOrigin && text.includes(getParam("q").toLowerCase()) && (getParam("state") || level).includes(level);
}

function renderOriginSelect() {
  const names = new Set([getParam("of_origin"), ...getEvents().map(({ origin }) => origin ?? "")].sort());
  return renderSelect("of_origin", "Origin", {
    ...Object.fromEntries([...names].map((name) => [name, name])),
    "": "All origins",
  });
}

export function renderEventsView() {
  const shown = getEvents().filter(matchesFilters);
  const list = { id: "events-table", from: encodeParams(getParams("q", "state", "of_origin")), isImmutable: true };
  const levels = { "": "All levels", "warn,error": "Warnings and errors", error: "Errors" };
  return renderPanel(
    "events",
    "Events",
    [
      h("span.faint", {}, `The last ${maxEvents} are kept`),
      renderSearchField("q", "Find event", extractExit),
      renderOriginSelect(),
      renderSelect("state", "Level", levels),
    ],
    shown.length > 0
      ? renderTable(list, columns, shown, getEventKey)
      : getEvents().length > 0
        ? renderNoMatch()
        : renderNoEvents(),
  );
}
