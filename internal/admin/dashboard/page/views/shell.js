// The bar at the top, the warning when the server is unreachable, and the view that the address names.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatTimestamp } from "../lib/format.js";
import { buildHash, getParam } from "../lib/route.js";
import { getOtherTheme, toggleTheme } from "../lib/theme.js";
import { getSnapshotTime, isFrozen, refreshSnapshot, toggleFrozen, watchRoute } from "../lib/snapshot.js";
import { renderToast } from "../components/actions.js";
import { renderWhenLoaded } from "../components/panel.js";
import { renderEventsView } from "./events.js";
import { renderExitsView } from "./exits.js";
import { renderOriginsView } from "./origins.js";
import { renderOverview } from "./overview.js";
import { renderRequestsView } from "./requests.js";
import { renderSessionsView } from "./sessions.js";
import { renderUsageView } from "./usage.js";

/** @import { Status } from "../lib/types.js" */
/** @import { Watched } from "../lib/snapshot.js" */

/** @type {{view: string, name: string, renderContent: (status: Status) => import("../lib/dom.js").Child}[]} */
const tabs = [
  { view: "", name: "Overview", renderContent: renderOverview },
  { view: "origins", name: "Origins", renderContent: renderOriginsView },
  { view: "exits", name: "Exits", renderContent: renderExitsView },
  { view: "sessions", name: "Sessions", renderContent: renderSessionsView },
  { view: "requests", name: "Requests", renderContent: renderRequestsView },
  { view: "usage", name: "Usage", renderContent: renderUsageView },
  { view: "events", name: "Events", renderContent: renderEventsView },
];

const getCurrentTab = () => tabs.find(({ view }) => view === getParam("view")) ?? tabs[0];

export const getTitle = () => `${getCurrentTab().name} · exitvane`;

export function renderShell() {
  const status = watchRoute("status");
  const { name, renderContent } = getCurrentTab();
  return [
    renderSkipLink(),
    renderTopBar(status),
    h("main", { key: name, class: status.error && "stale" }, renderWhenLoaded(status, renderContent)),
  ];
}

/** What must be seen whatever is open. It floats, so that it moves nothing. */
export function renderAlerts() {
  const { error } = watchRoute("status");
  return h("div.alerts", { key: "alerts" }, renderToast(), error && renderOutage(error, getSnapshotTime()));
}

/** The address after the # holds the view, so this cannot be a plain link to an id. */
function renderSkipLink() {
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    event.preventDefault();
    const target = ['#grid [tabindex="0"]', "#map", "main .panel"]
      .map((path) => document.querySelector(path))
      .find(Boolean);
    if (target instanceof HTMLElement) target.focus();
  };
  return h(
    "a.button.skip",
    { href: location.hash || "#", onclick },
    getParam("view") ? "Skip to the list" : "Skip to the map",
  );
}

/** @param {Watched<Status>} status */
function renderTopBar({ data, error }) {
  const links = tabs.map((tab) =>
    h("a", { href: buildHash({ view: tab.view }), "aria-current": tab === getCurrentTab() && "page" }, tab.name),
  );
  const [mark, word] = isFrozen()
    ? ["throttled", `Frozen at ${formatTimestamp(getSnapshotTime())}`]
    : error
      ? ["bad", "Offline"]
      : ["live", "Live"];
  const freeze = isFrozen() ? "Resume updates" : "Freeze updates";
  const theme = `Switch to the ${getOtherTheme()} theme`;
  return h(
    "header.top",
    {},
    h("h1", {}, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "exitvane"),
    h("nav", { "aria-label": "Views" }, links),
    h(
      "div.tools",
      {},
      data && h("span.faint", {}, data.state.environment, data.nodes > 1 && ` · ${formatCount(data.nodes, "node")}`),
      h(
        "button.button",
        { title: freeze, "aria-label": `${word}. ${freeze}`, onclick: toggleFrozen },
        h("span.badge", { class: mark }, word),
      ),
      h("button.button", { title: theme, "aria-label": theme, onclick: toggleTheme }, h("span.glyph.theme")),
    ),
  );
}

/**
 * @param {Error} error
 * @param {number} lastResponseTime
 */
function renderOutage(error, lastResponseTime) {
  const cause =
    error instanceof ApiError
      ? [h("strong", {}, "exitvane rejects this page: "), `${error.message}. `]
      : [h("strong", {}, "exitvane cannot be reached. "), `Check that Caddy is running at ${location.host}. `];
  return h(
    "div.outage.bad",
    { role: "alert" },
    h(
      "p",
      { title: error.message },
      cause,
      lastResponseTime > 0 && `What you see is from ${formatTimestamp(lastResponseTime)}.`,
    ),
    h("button.button", { onclick: refreshSnapshot }, "Try now"),
  );
}
