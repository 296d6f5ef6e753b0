// Loads the responses that the last paint used, and replaces them all at once, so that the page shows one point in time.

import { buildUrl, callApi, getServerTime, ApiError } from "./api.js";
import { repaint } from "./paint.js";

/** @import { Responses } from "./types.js" */
/** @import { Params } from "./route.js" */

const minIntervalMs = 2000;
const maxIntervalMs = 60_000;
/** The interval is this many times the duration of a load, which bounds the page's share of a large server's time. */
const intervalFactor = 10;

/**
 * @template T
 * @typedef {object} Watched
 * @property {T} [data] The response in the current snapshot. It may be for earlier parameters.
 * @property {string} from The URL that gave `data`.
 * @property {string} url The URL for the next snapshot.
 * @property {Error} [error] Why the last request failed.
 */

/** @type {Map<string, Watched<unknown>>} */
const entries = new Map();
/** @type {Set<string>} */
const usedNames = new Set();
/** The entries whose URL the current paint has changed. @type {Watched<unknown>[]} */
let changedEntries = [];
/** @type {AbortController | undefined} */
let activeLoad;
/** Set from the end of a load until its paint. What that paint newly asks for completes the same snapshot. */
let isCompleting = false;
let snapshotTime = 0;
let nextLoadTime = 0;
let frozen = false;

/** Emits "change" when the snapshot has been replaced. */
export const snapshotEvents = new EventTarget();

/** The server's time at the current snapshot, or 0 before the first. */
export const getSnapshotTime = () => snapshotTime;

/**
 * Returns a route's response from the current snapshot, and includes the route in the next.
 * @template {keyof Responses} Route
 * @param {Route} route
 * @param {Params} [params]
 * @param {{cacheKey?: string}} [options] An entry with a cacheKey keeps its old response while new parameters load.
 * @returns {Watched<Responses[Route]>}
 */
export function watchRoute(route, params, { cacheKey } = {}) {
  const url = buildUrl(route, params);
  const name = cacheKey ?? url;
  const entry = entries.get(name) ?? { url: "", from: "" };
  entries.set(name, entry);
  usedNames.add(name);
  if (entry.url !== url) {
    entry.url = url;
    changedEntries.push(entry);
  }
  return /** @type {Watched<Responses[Route]>} */ (entry);
}

/**
 * Runs a paint. If it needs a response that the snapshot lacks, the whole snapshot is replaced, also while frozen.
 * @param {() => void} paint
 */
export function trackRoutes(paint) {
  usedNames.clear();
  changedEntries = [];
  paint();
  for (const name of entries.keys()) if (!usedNames.has(name)) entries.delete(name);
  if (changedEntries.length > 0)
    void loadSnapshot(isCompleting && !activeLoad ? changedEntries : [...entries.values()]);
  isCompleting = false;
}

/** Replaces the snapshot now, also while frozen. */
export const refreshSnapshot = () => void loadSnapshot([...entries.values()]);

export const isLoading = () => activeLoad !== undefined || isCompleting;

export const isFrozen = () => frozen;

export function toggleFrozen() {
  frozen = !frozen;
  repaint();
}

/**
 * @param {Watched<unknown>[]} targets
 * @param {boolean} [isPeriodic] The result is then dropped if the page has been frozen meanwhile.
 */
async function loadSnapshot(targets, isPeriodic = false) {
  activeLoad?.abort();
  const { signal } = (activeLoad = new AbortController());
  const startTime = performance.now();
  const isWhole = targets.length === entries.size;
  const results = await Promise.all(
    targets.map(({ url }) =>
      callApi("GET", url, { signal }).then(
        (data) => ({ data, from: url, error: undefined }),
        (/** @type {Error} */ error) => ({ data: undefined, error }),
      ),
    ),
  );
  if (signal.aborted) return;
  activeLoad = undefined;
  if (isPeriodic && frozen) return;
  // While the server is unreachable, the old snapshot stays whole. An error response is part of a snapshot.
  const outage = results.find(({ error }) => error && !(error instanceof ApiError))?.error;
  targets.forEach((entry, i) => Object.assign(entry, outage ? { error: outage } : results[i]));
  const interval = outage ? 0 : Math.min(maxIntervalMs, intervalFactor * (performance.now() - startTime));
  nextLoadTime = performance.now() + Math.max(minIntervalMs, interval);
  if (!outage) {
    if (isWhole) snapshotTime = getServerTime();
    isCompleting = true;
    snapshotEvents.dispatchEvent(new Event("change"));
  }
  repaint();
}

setInterval(() => {
  if (!frozen && !document.hidden && !activeLoad && nextLoadTime <= performance.now()) {
    void loadSnapshot([...entries.values()], true);
  }
}, 250);
