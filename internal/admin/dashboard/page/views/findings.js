// What needs attention, in the server's words. Each finding leads to its evidence.

import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { buildUpdatedHash, buildHash } from "../lib/route.js";
import { keepRowOrder } from "../lib/row-order.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderEmptyState, renderWhenLoaded, renderPanel } from "../components/panel.js";
import { renderIcon, levelStyles } from "../components/states.js";

/** @import { Finding } from "../lib/types.js" */

const maxFindings = 50;

export const watchFindings = () => watchRoute("reports/findings", { limit: maxFindings });

/** @param {boolean} hasTraffic Whether there has been traffic. */
export function renderFindings(hasTraffic) {
  const watched = watchFindings();
  const total = watched.data?.total ?? 0;
  return renderPanel(
    "findings",
    "Findings",
    total > 0 &&
      h(
        "span.faint",
        {},
        total > maxFindings ? `the first ${maxFindings} of ${formatNumber(total)}` : formatNumber(total),
      ),
    renderWhenLoaded(watched, ({ items }) =>
      items.length > 0
        ? h(
            "ul.feed",
            {},
            keepRowOrder({ id: "findings", from: watched.from }, items, getFindingKey).map(renderFinding),
          )
        : renderEmptyState(
            hasTraffic ? "Nothing needs attention" : "Nothing yet",
            "Blocked ranges, failing exits and outages show here.",
          ),
    ),
  );
}

/** The text holds counts, which change. @param {Finding} finding */
function getFindingKey({ kind, origin, by, class: name, pool, guard, shape, text }) {
  return JSON.stringify([
    kind,
    origin,
    by,
    name,
    pool,
    guard,
    shape,
    ["stale_source", "skipped_lines", "state"].includes(kind) && text,
  ]);
}

/** @param {Finding} finding */
function renderFinding(finding) {
  const href = getEvidenceLink(finding);
  const advice = finding.kind === "useless_exits" ? "Open this for the reason of each." : finding.advice;
  const words = [h("strong", {}, finding.text), advice && h("span.faint", {}, advice)];
  const body = h(
    href ? "a.finding" : "div.finding",
    { href },
    renderIcon(levelStyles[finding.level]),
    h("span", {}, words),
  );
  return h("li", { key: getFindingKey(finding) }, body);
}

/** @param {Finding} finding */
function getEvidenceLink({ kind, origin, by, class: name, pool, guard, sessions = [] }) {
  if (origin)
    return buildUpdatedHash(by ? { show: "class", kind: by, class: name, origin } : { show: "origin", origin });
  if (kind === "useless_exits") return buildUpdatedHash({ show: "drop" });
  if (kind === "guard") return buildUpdatedHash({ show: "guard", guard });
  if (kind === "budget" || kind === "cache_off") return buildHash({ view: "usage" });
  if (sessions.length === 1)
    return buildUpdatedHash({ show: "session", session: sessions[0].name, user: sessions[0].user });
  if (sessions.length > 1) return buildHash({ view: "sessions", state: "true" });
  return pool || kind === "network_down" ? buildHash({ view: "exits", pool }) : undefined;
}
