// The shared cache: how full it is and how often it hits.

import { h } from "../lib/dom.js";
import { formatBytes, formatCount, formatNumber, formatPercent } from "../lib/format.js";
import { watchRoute } from "../lib/snapshot.js";
import { renderPurgeButton } from "../components/actions.js";
import { renderStatistic, renderPanel } from "../components/panel.js";

/** @returns {import("../lib/dom.js").Leaf} Nothing while no handler has a cache. */
export function renderCachePanel() {
  const cache = watchRoute("cache").data;
  if (!cache?.enabled) return false;
  const lookups = cache.hits + cache.misses;
  return renderPanel(
    "cache",
    "Cache",
    renderPurgeButton(),
    h(
      "dl.statistics",
      {},
      renderStatistic(
        "Hit rate",
        formatPercent(cache.hits, lookups),
        `of ${formatCount(lookups, "lookup")} since start`,
      ),
      renderStatistic(
        "Size",
        [formatBytes(cache.size), h("small", {}, ` of ${formatBytes(cache.max_size)}`)],
        formatCount(cache.entries, "response"),
      ),
      renderStatistic("Evicted", formatNumber(cache.evicted), `${formatNumber(cache.purged)} purged`),
      renderStatistic(
        "Disk errors",
        formatNumber(cache.damaged + cache.write_errors),
        cache.error ?? "each costs a miss",
      ),
    ),
  );
}
