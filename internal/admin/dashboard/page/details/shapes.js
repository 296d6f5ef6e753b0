// The shapes of block that have been learned for an origin, each with its evidence.

import { h } from "../lib/dom.js";
import { formatTimeAgo, formatCount, formatNumber } from "../lib/format.js";
import { renderForgetShapeButton } from "../components/actions.js";
import { renderDefinitions } from "../components/panel.js";
import { renderControls, renderSection } from "./sections.js";

/** @import { Origin, Shape } from "../lib/types.js" */

const evidenceDescriptions = {
  retry: "another exit got another response for the same URL",
  comparison: "other exits got other responses meanwhile",
};

/** @param {Shape} shape */
function renderEvidence(shape) {
  return renderDefinitions({
    Response: shape.status ? `Status ${shape.status}` : "Encrypted",
    Size: !shape.redirect && `about ${formatCount(shape.size, "byte")}`,
    Title: shape.title && h("bdi", {}, shape.title),
    "Redirects to": shape.redirect && h("bdi", {}, shape.redirect),
    Evidence: `One exit got it ${formatNumber(shape.run)} times in a row, and ${evidenceDescriptions[shape.proof]}.`,
    "On working exits": `${formatNumber(shape.alike)} of ${formatCount(shape.compared, "response")}`,
    "Counts as a block": shape.ordinary ? "only when repeated" : "every time",
    Blocks: formatNumber(shape.blocks),
    Learned: formatTimeAgo(shape.learned),
    "Last seen": formatTimeAgo(shape.last_seen),
  });
}

/** @param {Origin} origin */
export function renderShapeSections({ origin, shapes = [] }) {
  return shapes.map((shape) =>
    renderSection(
      `Inferred block ${shape.id}`,
      renderEvidence(shape),
      renderControls([renderForgetShapeButton(origin, shape.id)]),
    ),
  );
}
