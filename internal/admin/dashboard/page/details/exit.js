// One exit: its state, its attributes, and its pairs.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatTimeUntil, formatCount, formatNumber } from "../lib/format.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderExitButtons, renderProbeButton } from "../components/actions.js";
import { renderSessionLink } from "../components/links.js";
import { renderDefinitions, renderWhenLoaded } from "../components/panel.js";
import { exitStyles, getExitReason, pairStyles } from "../components/states.js";
import {
  renderControls,
  renderEventSection,
  renderPairTable,
  renderRequestsLink,
  renderSection,
  renderStateSummary,
  watchPairs,
} from "./sections.js";

/** @param {import("../lib/types.js").Exit} exit */
function renderDescription(exit) {
  return renderDefinitions({
    "Cooldown ends": formatTimeUntil(exit.until),
    "All attempts": `${formatNumber(exit.good)} succeeded, ${formatNumber(exit.bad)} failed, ${formatNumber(exit.active)} active`,
    Checked: formatTimeAgo(exit.checked),
    Expires: formatTimeUntil(exit.expires),
    Scheme: exit.scheme,
    Pools: exit.pools.join(", "),
    "Egress IP": exit.egress,
    Country: exit.country?.toUpperCase(),
    Range: exit.range,
    ASN: exit.asn ? `AS${exit.asn}` : "",
    Gateway: exit.gateway,
    Cohort: exit.cohort,
  });
}

/** @param {import("../lib/types.js").Exit} exit */
function renderPinnedSessions({ id, pins }) {
  const page = pins > 0 && watchRoute("sessions", { exit: id, limit: 20 }).data;
  if (!page) return false;
  const more = page.total - page.items.length;
  return renderSection(
    "Pinned sessions",
    h("p.subjects", {}, page.items.map(renderSessionLink), more > 0 && `and ${formatNumber(more)} more`),
  );
}

/** An exit that works can still be out of use on some origins, as the map shows. @param {string} exit */
function renderBlockedOrigins(exit) {
  const page = watchRoute("matrix", { exit, state: "resting,burned", limit: 3 }).data;
  if (!page?.total) return false;
  const lines = page.items.map(({ origin, reason }) => `${origin}: ${reason}`).join("; ");
  const style = { mark: pairStyles.resting.mark, word: `out of use on ${formatCount(page.total, "origin")}` };
  return h(
    "div.more",
    { key: "blocked-origins" },
    renderStateSummary(style, page.total > page.items.length ? `${lines}; …` : lines),
  );
}

/**
 * @param {string} id
 * @returns {import("./drawer.js").Detail}
 */
export function renderExitDetail(id) {
  const pairs = watchPairs({ exit: id });
  const body = renderWhenLoaded(watchRoute("exits/{id}", { id }), (exit) => [
    renderControls(renderExitButtons(exit), renderProbeButton(id)),
    renderStateSummary(exitStyles[exit.state], getExitReason(exit)),
    renderBlockedOrigins(id),
    renderRequestsLink({ of_exit: id }),
    renderSection("About", renderDescription(exit)),
    renderSection("On each origin", renderPairTable(pairs, "origin")),
    renderPinnedSessions(exit),
    renderEventSection((event) => event.exit === id),
  ]);
  return { kind: "Exit", title: h("bdi", {}, id), body };
}
