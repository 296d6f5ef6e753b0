// Formats numbers and times.

import { getSnapshotTime, watchRoute } from "./snapshot.js";

export const noValue = "–";

const integerFormat = new Intl.NumberFormat("en");
const approximateFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const moneyFormat = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const smallMoneyFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const timeFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dateTimeFormat = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** @param {number} n */
export const formatNumber = (n) => integerFormat.format(n);

/** @param {number} n */
export const formatApproximate = (n) => approximateFormat.format(n);

/**
 * @param {number} n
 * @param {string} noun
 */
export const formatCount = (n, noun) => `${formatNumber(n)} ${noun}${n === 1 ? "" : "s"}`;

/**
 * It says 0% and 100% only when they are exact.
 * @param {number} part
 * @param {number} total
 */
export function formatPercent(part, total) {
  if (total === 0) return noValue;
  if (part === 0) return "0%";
  if (part >= total) return "100%";
  const share = (100 * part) / total;
  return share < 0.1 ? "<0.1%" : `${Math.min(share, 99.9).toFixed(1)}%`;
}

/** @param {number} n */
export function formatBytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, n)) / 3));
  return `${formatApproximate(n / 1000 ** power)} ${units[power]}`;
}

/** The symbol that the prices were written with, or "" if there is none or they differ. */
export function getCurrency() {
  const symbols = new Set(watchRoute("status").data?.pools.flatMap(({ currency }) => currency ?? []));
  return symbols.size === 1 ? [...symbols][0] : "";
}

/** @param {number} amount */
export function formatMoney(amount) {
  if (amount === 0) return noValue;
  return amount < 0.001
    ? `<${getCurrency()}0.001`
    : getCurrency() + (amount < 0.1 ? smallMoneyFormat : moneyFormat).format(amount);
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.round(Math.max(0, seconds))} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

/** @param {string | undefined} time */
export const formatTimeAgo = (time) => time && `${formatDuration((getSnapshotTime() - Date.parse(time)) / 1000)} ago`;

/** @param {string | undefined} time */
export const formatTimeUntil = (time) => time && `in ${formatDuration((Date.parse(time) - getSnapshotTime()) / 1000)}`;

/** @param {string | number} time */
export const formatTime = (time) => timeFormat.format(new Date(time));

/** @param {string | number} time */
export const formatDateTime = (time) => dateTimeFormat.format(new Date(time));

/** The time of day, with its date unless that is today. @param {string | number} time */
export const formatTimestamp = (time) =>
  new Date(time).toDateString() === new Date(getSnapshotTime()).toDateString()
    ? formatTime(time)
    : formatDateTime(time);

/** @param {number | undefined} ms */
export const formatLatency = (ms) => (ms ? `${ms < 10 ? ms.toFixed(1) : formatNumber(Math.round(ms))} ms` : undefined);

/** @param {number | undefined} rate */
export const formatRate = (rate) => (rate ? `${formatApproximate(rate)} requests a second` : undefined);
