// One session: its pins, and each decision with its reason.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatTimeUntil, formatNumber } from "../lib/format.js";
import { getDrawerKey } from "../lib/route.js";
import { retainRows } from "../lib/row-order.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderSessionButtons } from "../components/actions.js";
import { renderFeedItem } from "../components/feed.js";
import { renderExitLink, renderOriginLink } from "../components/links.js";
import { renderDefinitions, renderWhenLoaded } from "../components/panel.js";
import { actionStyles, renderBadge, getSessionStyle } from "../components/states.js";
import { renderTable } from "../components/table.js";
import { renderControls, renderRequestsLink, renderSection, renderStateSummary } from "./sections.js";

/** @import { Decision, Pin, Session } from "../lib/types.js" */

/** @type {import("../components/table.js").Column<Pin>[]} */
const pinColumns = [
  { title: "Exit", cell: (pin) => [renderExitLink(pin.exit), h("small", {}, pin.origin ?? pin.pool)] },
  { title: "Pinned", cell: (pin) => formatTimeAgo(pin.since) },
  { title: "Expires", cell: (pin) => formatTimeUntil(pin.expires) },
  { title: "Delayed until", cell: (pin) => formatTimeUntil(pin.held_until) },
];

/** @param {Decision} decision */
const getDecisionKey = ({ time, action }) => time + action;

/** @param {Decision} decision */
function renderDecision(decision) {
  const { action, exit, to, origin } = decision;
  const subjects = [
    exit && renderExitLink(exit),
    to && h("span", {}, "→ ", renderExitLink(to)),
    origin && renderOriginLink(origin),
  ];
  return renderFeedItem(getDecisionKey(decision), decision, renderBadge(actionStyles[action]), subjects);
}

/** @param {Session} session */
function renderDecisions(session) {
  const list = { id: "decisions", from: getDrawerKey() };
  return h(
    "ul.feed",
    { id: list.id },
    retainRows(list, session.decisions.toReversed(), getDecisionKey).map(renderDecision),
  );
}

/** @param {Session} session */
function renderDescription(session) {
  return renderDefinitions({
    User: session.user,
    "Home location": session.home,
    Requests: formatNumber(session.requests),
    "Blocked responses": formatNumber(session.soft_blocks),
    Repins: formatNumber(session.repins),
    Created: formatTimeAgo(session.created),
    "Last used": formatTimeAgo(session.last_used),
  });
}

/**
 * @param {string} name
 * @param {string} user
 * @returns {import("./drawer.js").Detail}
 */
export function renderSessionDetail(name, user) {
  const body = renderWhenLoaded(watchRoute("sessions/{id}", { id: name, user }), (session) => [
    renderControls(renderSessionButtons(session)),
    renderStateSummary(getSessionStyle(session)),
    renderRequestsLink({ of_session: name, of_user: user }),
    renderSection("About", renderDescription(session)),
    renderSection(
      "Pins",
      renderTable({ id: "pins", from: getDrawerKey() }, pinColumns, session.pins, (pin) => pin.origin ?? ""),
    ),
    renderSection("Decisions, the latest first", renderDecisions(session)),
  ]);
  return { kind: "Session", title: h("bdi", {}, name), body };
}
