// An entry in a list of things that happened: an event, or a session's decision.

import { h } from "../lib/dom.js";
import { formatDateTime, formatTimestamp } from "../lib/format.js";

/** @param {string} time */
export const renderTime = (time) =>
  h("time.faint", { datetime: time, title: formatDateTime(time) }, formatTimestamp(time));

/**
 * @param {string} key
 * @param {{time: string, reason: string}} entry
 * @param {import("../lib/dom.js").View} kind
 * @param {import("../lib/dom.js").Leaf[]} subjects
 */
export function renderFeedItem(key, { time, reason }, kind, subjects) {
  return h(
    "li.event",
    { key },
    h("div.subjects", {}, kind, subjects),
    h("span.faint.reason", { title: reason }, reason),
    renderTime(time),
  );
}
