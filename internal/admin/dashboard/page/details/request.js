// One request: what the client got, and each attempt with its fault attribution.

import { h } from "../lib/dom.js";
import { formatCount, formatLatency, formatTimestamp } from "../lib/format.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderNameLink, renderOriginLink, renderSessionLink } from "../components/links.js";
import { renderDefinitions, renderWhenLoaded } from "../components/panel.js";
import { actionStyles, renderBadge, getRequestStyle } from "../components/states.js";
import { renderedRequests } from "../views/requests.js";
import { renderSection, renderStateSummary } from "./sections.js";

/** @import { RequestRecord } from "../lib/types.js" */

/** @param {RequestRecord} request */
function renderDescription({ time, origin, user, session, action, status, duration_ms, id }) {
  return renderDefinitions({
    Arrived: formatTimestamp(time),
    Status: String(status),
    Duration: formatLatency(duration_ms),
    Origin: renderOriginLink(origin),
    User: user,
    Session: session && renderSessionLink({ name: session, user }),
    Action: action && renderBadge(actionStyles[action]),
    "Attempt id": id && h("small", {}, id),
  });
}

/** @param {RequestRecord} request */
function renderAttemptSections({ attempts, origin }) {
  return attempts.map(({ exit, why, result, duration_ms, blamed, because }, i) =>
    renderSection(
      `Attempt ${i + 1} of ${attempts.length}`,
      renderDefinitions({
        Exit: renderNameLink(exit, { show: "pair", exit, origin }),
        "Chosen because": why,
        Result: result,
        Duration: formatLatency(duration_ms),
        "Attributed to": blamed && [blamed, h("small", {}, because)],
      }),
    ),
  );
}

/**
 * @param {string} number
 * @returns {import("./drawer.js").Detail}
 */
export function renderRequestDetail(number) {
  const response = watchRoute("requests/{id}", { id: number });
  const watched = { ...response, data: response.data ?? renderedRequests.get(number) };
  const body = renderWhenLoaded(watched, (request) => [
    renderStateSummary(
      { ...getRequestStyle(request), meaning: `After ${formatCount(request.attempts.length, "attempt")}:` },
      request.result,
    ),
    renderSection("About", renderDescription(request)),
    renderAttemptSections(request),
  ]);
  return { kind: "Request", title: watched.data && h("bdi", {}, `${watched.data.method} ${watched.data.url}`), body };
}
