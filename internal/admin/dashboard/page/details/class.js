// The evidence behind a cell of a grouped map: a range, ASN, gateway or cohort on one origin.

import { h } from "../lib/dom.js";
import { formatTimeUntil, formatNumber } from "../lib/format.js";
import { buildHash } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderDisableMatchingButton } from "../components/actions.js";
import { renderOriginLink } from "../components/links.js";
import { renderDefinitions, renderWhenLoaded } from "../components/panel.js";
import { describeShares, getPairStyle, pairStyles, renderShareBar, listShares } from "../components/states.js";
import { renderControls, renderPairTable, renderSection, renderStateSummary, watchPairs } from "./sections.js";

/** @param {import("../lib/types.js").Summary} summary */
function renderEvidence({ states, score, trials, tried, blocked, isolated_until }) {
  const parts = listShares(pairStyles, states);
  return [
    renderShareBar(parts),
    renderDefinitions({
      Exits: describeShares(parts),
      Blocked: `${formatNumber(blocked)} of ${formatNumber(tried)} tried`,
      Score: trials > 0 && score.toFixed(2),
      Samples: formatNumber(trials),
      "Isolation ends": formatTimeUntil(isolated_until),
    }),
  ];
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {string} origin
 * @returns {import("./drawer.js").Detail}
 */
export function renderClassDetail(kind, name, origin) {
  const members = watchPairs({ origin, [kind]: name });
  const body = renderWhenLoaded(
    watchRoute("matrix by class", { origin, by: kind, [kind]: name }),
    ({ items: [summary] }) => [
      renderControls(
        h("a.button", { href: buildHash({ [kind]: name }) }, "Show its exits in the map"),
        renderDisableMatchingButton({ [kind]: name }, `the exits of ${name}`),
      ),
      renderStateSummary({
        ...getPairStyle(summary),
        meaning: summary && "This is the combined state of its exits on this origin.",
      }),
      summary && renderSection("Evidence", renderEvidence(summary)),
      renderSection("Its exits", renderPairTable(members, "exit")),
    ],
  );
  const title = [h("bdi", {}, name), h("span.faint", {}, " on "), renderOriginLink(origin)];
  return { kind: kind === "asn" ? "ASN" : kind, title, body };
}
