// The exits that one CDN or bot filter bans on site after site.

import { h } from "../lib/dom.js";
import { renderExitLink } from "../components/links.js";
import { renderEmptyState, renderWhenLoaded } from "../components/panel.js";
import { renderTable } from "../components/table.js";
import { watchFindings } from "../views/findings.js";
import { renderSection } from "./sections.js";

/** @type {import("../components/table.js").Column<string>[]} */
const columns = [{ title: "Exit", cell: renderExitLink }];

/**
 * @param {string} name Empty for a WAF that no header identifies.
 * @returns {import("./drawer.js").Detail}
 */
export function renderWafDetail(name) {
  const body = renderWhenLoaded(watchFindings(), ({ items }) => {
    const finding = items.find(({ kind, guard = "" }) => kind === "guard" && guard === name);
    if (!finding) return renderEmptyState("No longer among the findings");
    return [
      h("p", {}, finding.text),
      h("p.faint", {}, finding.advice),
      renderSection(
        "Banned exits",
        renderTable({ id: "banned-exits", from: name }, columns, finding.exits ?? [], (exit) => exit),
      ),
    ];
  });
  return { kind: "CDN or bot filter", title: h("bdi", {}, name || "Unnamed"), body };
}
