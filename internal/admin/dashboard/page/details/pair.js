// The evidence behind one cell of the map.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatTimeUntil, formatLatency, formatNumber, formatRate } from "../lib/format.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderForgetPairButton, renderReleasePairButton, renderToggleButton } from "../components/actions.js";
import { renderExitLink, renderOriginLink } from "../components/links.js";
import { renderPlaceholder, renderDefinitions, renderWhenLoaded } from "../components/panel.js";
import { renderBadge, exitStyles, getExitReason, originStyles, getPairStyle } from "../components/states.js";
import {
  renderControls,
  renderEventSection,
  renderFailureSection,
  renderPairTable,
  renderRequestsLink,
  renderSection,
  renderStateSummary,
  watchPairs,
} from "./sections.js";

/** @param {import("../lib/types.js").Cell} pair */
function renderEvidence(pair) {
  return renderDefinitions({
    Score: pair.trials > 0 && [pair.score.toFixed(2), h("small", {}, "moving average of successes")],
    Samples: `${formatNumber(pair.good)} good of ${formatNumber(pair.trials)}`,
    "Failures in a row": pair.streak > 0 && formatNumber(pair.streak),
    "Cooldown ends": formatTimeUntil(pair.until),
    "Last success": formatTimeAgo(pair.last_good) ?? "never",
    "Last failure": formatTimeAgo(pair.last_bad) ?? "never",
    Latency: formatLatency(pair.latency_ms),
    "Rate limit": formatRate(pair.rate),
  });
}

/** An exit that only shares the isolation of its range has a cell, and no evidence. @param {import("../lib/types.js").Cell} [pair] */
const hasEvidence = (pair) => pair !== undefined && (pair.trials > 0 || pair.last_bad !== undefined);

/**
 * @param {string} exit
 * @param {string} origin
 * @returns {import("./drawer.js").Detail}
 */
export function renderPairDetail(exit, origin) {
  const axes = /** @type {const} */ ([
    watchRoute("exits/{id}", { id: exit }),
    watchRoute("origins/{id}", { id: origin }),
  ]);
  const [{ data: row }, { data: column }] = axes;
  // The matrix has no cell for a name that it does not know, which is not the same as untried.
  const missing = axes.find(({ data }) => !data);
  const exitPairs = watchPairs({ exit });
  const failures = column?.failures?.filter((failure) => failure.exit === exit) ?? [];
  const cell = watchRoute("matrix", { exit, origin, limit: 1 });
  const body = missing
    ? renderPlaceholder(missing.error)
    : renderWhenLoaded(cell, ({ items: [pair] }) => [
        renderControls(
          renderReleasePairButton(exit, origin),
          row && renderToggleButton(row, " exit"),
          hasEvidence(pair) && renderForgetPairButton(exit, origin),
        ),
        renderStateSummary(getPairStyle(pair), pair?.reason),
        renderRequestsLink({ of_exit: exit, of_origin: origin }),
        pair && renderSection("Evidence", renderEvidence(pair)),
        renderSection(
          "Context",
          renderDefinitions({
            "The exit itself": row && [renderBadge(exitStyles[row.state]), h("small", {}, getExitReason(row))],
            "The origin": column && renderBadge(originStyles[column.diagnosis]),
            "All exits here":
              column && `${formatNumber(column.proven)} proven, ${formatNumber(column.blocked)} blocked`,
            Range: row?.range,
          }),
        ),
        renderFailureSection(origin, failures),
        renderSection("This exit on each origin", renderPairTable(exitPairs, "origin")),
        renderEventSection((event) => event.exit === exit && (event.origin ?? origin) === origin),
      ]);
  return { kind: "Pair", title: [renderExitLink(exit), h("span.faint", {}, " on "), renderOriginLink(origin)], body };
}
