// The exits that fail everywhere, each with its reason.

import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { buildHash } from "../lib/route.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderDisableMatchingButton } from "../components/actions.js";
import { renderCsvLink } from "../components/controls.js";
import { renderExitLink } from "../components/links.js";
import { renderEmptyState, renderWhenLoaded } from "../components/panel.js";
import { renderTable } from "../components/table.js";
import { renderControls, renderSection } from "./sections.js";

/** @type {import("../components/table.js").Column<import("../lib/types.js").FailingExit>[]} */
const columns = [
  { title: "Exit", cell: ({ exit, disabled }) => [renderExitLink(exit), disabled && h("small", {}, "disabled")] },
  { title: "Reason", kind: "prose", cell: ({ reason }) => reason },
];

/** @returns {import("./drawer.js").Detail} */
export function renderDropDetail() {
  const body = renderWhenLoaded(watchRoute("reports/drop", { limit: 100 }), ({ items, total }) =>
    total === 0
      ? renderEmptyState("None at present")
      : [
          renderControls(
            h("a.button", { href: buildHash({ view: "exits", drop: "true" }) }, "Show them under Exits"),
            renderDisableMatchingButton({ drop: "true" }, "the exits that fail everywhere"),
            renderCsvLink("reports/drop"),
          ),
          h("p", {}, "Take them off your list, or ask the provider for others."),
          renderSection(
            `${formatNumber(items.length)} of ${formatNumber(total)}`,
            renderTable({ id: "failing-exits", from: "" }, columns, items, ({ exit }) => exit),
          ),
        ],
  );
  return { kind: "Finding", title: "Exits that fail everywhere", body };
}
