// Keeps what is shown in the address, after the #, so that any view can be bookmarked and Back works.

import { repaint } from "./paint.js";

/** @typedef {Record<string, string | number | undefined>} Params An empty value counts as absent. */

/** What the drawer shows. These go together: a change of `show` clears the others. */
const drawerParams = ["show", "exit", "origin", "kind", "class", "session", "user", "request", "guard"];
/** The page of the drawer's list goes with them, but does not make it another drawer. */
const drawerState = [...drawerParams, "pair_after"];

const getCurrentParams = () => new URLSearchParams(location.hash.slice(1));

/** @param {string} name */
export function getParam(name) {
  return getCurrentParams().get(name) ?? "";
}

/** @param {string[]} names */
export function getParams(...names) {
  return Object.fromEntries(names.map((name) => [name, getParam(name)]));
}

/** Names what the drawer shows, and is empty while it is closed. */
export function getDrawerKey() {
  return getParam("show") && encodeParams(getParams(...drawerParams));
}

/** Whether anything in the address narrows the view's list. */
export function isFiltered() {
  return [...getCurrentParams().keys()].some(
    (name) => !["view", "sort", "by", "offset", "after", ...drawerState].includes(name),
  );
}

/** @param {Params} values */
export function encodeParams(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/**
 * The present address with some changes.
 * @param {Params} changes
 */
export function buildUpdatedHash(changes) {
  const kept = [...getCurrentParams()].filter(([name]) => !("show" in changes && drawerState.includes(name)));
  return buildHash({ ...Object.fromEntries(kept), ...changes });
}

/**
 * An address that keeps nothing of the present one.
 * @param {Params} values
 */
export function buildHash(values) {
  return `#${encodeParams(values)}`;
}

/**
 * Changes the address, and adds an entry to the history.
 * @param {Params} changes
 */
export function navigate(changes) {
  const address = buildUpdatedHash(changes);
  if (address === buildUpdatedHash({})) return;
  // Setting location.hash to nothing would scroll to the top.
  history.pushState(null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * Changes a filter or a page, and adds nothing to the history.
 * @param {Params} changes
 */
export function replaceParams(changes) {
  history.replaceState(null, "", buildUpdatedHash(changes));
  repaint();
}
