// The word, the shape and the colour of each state. No state is indicated by colour alone.

import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";

/** @import { Action, Diagnosis, ExitState, Level, PairState } from "../lib/types.js" */

/**
 * @typedef {"good" | "tunnel" | "throttled" | "warning" | "ejected" | "bad" | "off" | "blank" | "info"} Mark A class in states.css.
 * @typedef {{mark: Mark, word: string, legendText?: string, meaning?: string}} StateStyle A legend shows `legendText`.
 */

/** @type {Record<PairState | "tunnel", StateStyle>} */
export const pairStyles = {
  proven: { mark: "good", word: "proven", legendText: "works", meaning: "Its last request succeeded." },
  tunnel: {
    mark: "tunnel",
    word: "tunnel only",
    legendText: "status hidden",
    meaning: "Tunnels work, but a 403 inside one cannot be seen.",
  },
  paced: { mark: "throttled", word: "paced", legendText: "rate limited", meaning: "It is slowed by a rate limit." },
  doubtful: {
    mark: "warning",
    word: "doubtful",
    legendText: "being retested",
    meaning: "It has failed, and is being retested.",
  },
  resting: {
    mark: "ejected",
    word: "resting",
    legendText: "in cooldown",
    meaning: "It is in a cooldown, by itself or with its range.",
  },
  burned: { mark: "bad", word: "burned", legendText: "quarantined", meaning: "It is quarantined on this origin." },
  untried: { mark: "blank", word: "untried", meaning: "There is no evidence yet." },
};

/** @type {Record<ExitState, StateStyle>} */
export const exitStyles = {
  healthy: { mark: "good", word: "healthy", meaning: "The exit itself works. An origin may still block it." },
  "reachable, untested": {
    mark: "tunnel",
    word: "reachable",
    meaning: "It connects, and has carried nothing since the restart.",
  },
  unchecked: { mark: "blank", word: "unchecked", meaning: "It has not been checked or used since the restart." },
  resting: { mark: "ejected", word: "resting", meaning: "It is in a cooldown on all origins." },
  disabled: { mark: "off", word: "disabled", meaning: "An operator took it out of use." },
};

/** @type {Record<Diagnosis, StateStyle>} */
export const originStyles = {
  healthy: { mark: "good", word: "healthy", meaning: "No block has been seen." },
  unknown: { mark: "blank", word: "unknown", meaning: "There is too little evidence." },
  paused: { mark: "off", word: "paused", meaning: "An operator has paused its traffic." },
  exit_limited: { mark: "throttled", word: "exits limited", meaning: "It slows each address, and bans none." },
  quota: { mark: "throttled", word: "at its quota", meaning: "Requests beyond it wait, so that few exits are banned." },
  rate_limited: {
    mark: "throttled",
    word: "rate limited",
    meaning: "It limits all exits together; more will not help.",
  },
  blocking: { mark: "warning", word: "blocking", meaning: "It blocks some exits, and others work." },
  refusing: { mark: "bad", word: "refusing", meaning: "Nothing has worked yet. The request may be the cause." },
  down: { mark: "bad", word: "down", meaning: "It fails on proven exits alike. No exit is at fault." },
  exhausted: { mark: "bad", word: "exhausted", meaning: "No exit is left for it." },
};

/** @type {Record<Action, StateStyle>} */
export const actionStyles = {
  KEEP: { mark: "good", word: "keep", legendText: "same exit" },
  RETRY_SAME: { mark: "throttled", word: "retry same" },
  REPIN: { mark: "warning", word: "repin", legendText: "new exit" },
  DEMOTE: { mark: "bad", word: "demote", legendText: "account refused" },
};

/** @type {Record<Level, StateStyle>} */
export const levelStyles = {
  info: { mark: "info", word: "info" },
  warn: { mark: "warning", word: "warning" },
  error: { mark: "bad", word: "error" },
};

/** @param {{state: PairState, tunnel_only: boolean} | null | undefined} pair */
export function getPairStyle(pair) {
  return pairStyles[pair?.state === "proven" && pair.tunnel_only ? "tunnel" : (pair?.state ?? "untried")];
}

/** The reason for an exit's state, with a failure that has outlasted its cooldown. @param {import("../lib/types.js").Exit} exit */
export function getExitReason({ reason, fault }) {
  return [reason, fault && fault !== reason && `last failure: ${fault}`].filter(Boolean).join("; ");
}

/** @param {{demoted: boolean}} session @returns {StateStyle} */
export function getSessionStyle({ demoted }) {
  return demoted
    ? { mark: "bad", word: "demoted", meaning: "The origin refuses the account, whatever the exit." }
    : { mark: "good", word: "active" };
}

/** @param {{failed: boolean, probe?: boolean}} request @returns {StateStyle} */
export function getRequestStyle({ failed, probe }) {
  if (probe) return { mark: "info", word: "block probe", meaning: "exitvane sent it to confirm a suspected block." };
  return failed ? { mark: "bad", word: "failed" } : { mark: "warning", word: "retried" };
}

/** The shape and the word. @param {StateStyle} style */
export const renderBadge = ({ mark, word, meaning }) => h("span.badge", { class: mark, title: meaning }, word);

/** @param {Record<string, StateStyle>} styles */
export function renderLegend(styles) {
  const items = Object.values(styles).map((style) =>
    h("li", {}, renderBadge(style), style.legendText && h("span.faint", {}, ` (${style.legendText})`)),
  );
  return h("ul.legend", { "aria-label": "Legend" }, items);
}

/** The shape alone. @param {StateStyle} style */
export const renderIcon = ({ mark, word }) =>
  h("span.glyph", { class: mark, role: "img", "aria-label": word, title: word });

/**
 * @template {string} State
 * @param {Record<State, StateStyle>} styles
 * @param {Partial<Record<State, number>>} counts
 */
export function listShares(styles, counts) {
  const states = /** @type {State[]} */ (Object.keys(styles));
  return states.map((state) => ({ ...styles[state], n: counts[state] ?? 0 })).filter(({ n }) => n > 0);
}

/** @param {ReturnType<typeof listShares>} parts */
export const describeShares = (parts) => parts.map(({ n, word }) => `${formatNumber(n)} ${word}`).join(", ");

/** A bar that repeats what words beside it say. @param {ReturnType<typeof listShares>} parts */
export function renderShareBar(parts) {
  const segments = parts.map(({ mark, n }) => h("i", { class: mark, css: { "flex-grow": n } }));
  return h("span.shares", { "aria-hidden": true }, segments);
}
