// The accounts that may use the proxy, and how near each is to its limits.

import { h } from "../lib/dom.js";
import { formatTimeUntil, formatBytes, formatNumber, formatRate, formatPercent } from "../lib/format.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderCsvLink } from "../components/controls.js";
import { renderPanel } from "../components/panel.js";
import { renderTable } from "../components/table.js";

/** @import { User } from "../lib/types.js" */

/** The most accounts that one response of the server holds. */
const maxUsers = 10_000;

/** @param {import("../lib/types.js").Budget} budget */
const renderBudget = ({ used, bytes: limit, period, renews }) =>
  h("div", {}, `${formatPercent(used, limit)} of ${formatBytes(limit)} a ${period}, renews ${formatTimeUntil(renews)}`);

/** @type {import("../components/table.js").Column<User>[]} */
const columns = [
  { title: "User", kind: "prose", cell: ({ name, handler }) => h("bdi.name", { title: `On ${handler}` }, name) },
  { title: "Pools", kind: "prose", cell: ({ pools }) => pools.join(", ") },
  { title: "Rate", cell: ({ rate }) => formatRate(rate) },
  { title: "Budget used", cell: ({ budgets }) => budgets?.map(renderBudget) },
  { title: "Refused since the start", kind: "number", cell: ({ refused }) => formatNumber(refused) },
];

/**
 * Nothing, where no handler has accounts.
 * @returns {import("../lib/dom.js").Leaf}
 */
export function renderUsersPanel() {
  const { data, from } = watchRoute("users", { limit: maxUsers });
  const users = data?.items ?? [];
  if (users.length === 0) return false;
  const rows = renderTable({ id: "users", from }, columns, users, ({ name, handler }) => `${name} ${handler}`);
  return renderPanel("users", "Users and their limits", renderCsvLink("users", {}), rows);
}
