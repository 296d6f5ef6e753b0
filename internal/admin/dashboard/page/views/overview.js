// The first view: the map, with what explains it around it.

import { h } from "../lib/dom.js";
import { renderRecentEvents } from "./events.js";
import { renderFindings } from "./findings.js";
import { renderMap } from "./map.js";
import { renderOriginCards } from "./origins.js";
import { renderTotals } from "./totals.js";
import { hasExitSource, renderWelcome } from "./welcome.js";

/** @param {import("../lib/types.js").Status} status */
export function renderOverview(status) {
  const hasTraffic = status.origins > 0 && hasExitSource(status);
  return [
    renderTotals(status),
    h(
      "div.overview",
      {},
      renderFindings(hasTraffic),
      hasTraffic ? renderMap(status) : renderWelcome(status),
      hasTraffic && renderOriginCards(),
      renderRecentEvents(),
    ),
  ];
}
