// Follows the server's events, and keeps the latest.

import { repaint } from "./paint.js";
import { isFrozen, snapshotEvents } from "./snapshot.js";

/** @typedef {import("./types.js").ServerEvent & {key: string}} Entry */

export const maxEvents = 500;
const replayMs = 200;

/**
 * By their text, oldest first. Each connection replays the recent events, and ids begin again with each
 * start of the server, so only the text identifies a duplicate.
 * @type {Map<string, Entry>}
 */
const received = new Map();
/** @type {Entry[]} */
let publishedEvents = [];
/** @type {EventSource | undefined} */
let source;

/** The newest first. */
export const getEvents = () => publishedEvents;

export function subscribeToEvents() {
  connectStream();
  document.addEventListener("visibilitychange", connectStream);
  setInterval(connectStream, 2000);
  snapshotEvents.addEventListener("change", publishEvents);
}

// A browser has six connections to a server for all its tabs, so a hidden tab closes its own.
function connectStream() {
  if (document.hidden) return source?.close();
  if (source && source.readyState !== EventSource.CLOSED) return;
  const opened = (source = new EventSource(`${location.origin}${location.pathname.replace(/[^/]*$/, "events")}`));
  // The replay at the start of a stream belongs to the snapshot that is showing.
  opened.onopen = () => setTimeout(() => isFrozen() || publishEvents(), replayMs);
  opened.onerror = () => opened.close();
  opened.onmessage = (/** @type {MessageEvent<string>} */ { data }) => {
    if (received.has(data)) return;
    received.set(data, { ...JSON.parse(data), key: data });
    const [oldest] = received.keys();
    if (received.size > maxEvents) received.delete(oldest);
  };
}

function publishEvents() {
  publishedEvents = [...received.values()].reverse();
  repaint();
}
