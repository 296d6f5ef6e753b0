// Calls the admin routes, which share the path prefix of the page.

import { encodeParams } from "./route.js";

const timeoutMs = 30_000;

/** The server responded with an error. Any other failure means that it cannot be reached. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let clockSkewMs = 0;

/** The time by the server's clock, since that is the clock of every time in its responses. */
export const getServerTime = () => Date.now() + clockSkewMs;

/**
 * @param {string} route Words after a space only distinguish the types of one route.
 * @param {import("./route.js").Params} [params]
 */
export function buildUrl(route, { id, ...query } = {}) {
  const path = route.split(" ")[0].replace("{id}", encodeURIComponent(id ?? ""));
  return [path, encodeParams(query)].filter(Boolean).join("?");
}

/**
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} url
 * @param {{signal?: AbortSignal, body?: object}} [options]
 * @returns {Promise<unknown>}
 */
export async function callApi(method, url, { signal, body } = {}) {
  // A browser resolves such a segment however it is escaped, and would call another route.
  if (/\/\.{0,2}(\/|$)/.test(url.split("?")[0])) {
    throw new ApiError("A browser cannot put this name into a path. Use the admin API.", 400);
  }
  const request = {
    method,
    signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), ...(signal ? [signal] : [])]),
    ...(body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }),
  };
  // The page's own address may hold a login, which fetch would refuse.
  const response = await fetch(new URL(url, location.origin + location.pathname), request);
  const text = await response.text();
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Error(`something other than exitvane responded, with status ${response.status}`);
  }
  const result = JSON.parse(text);
  if (!response.ok) throw new ApiError(result.error, response.status);
  // The header is cut to whole seconds, so a small difference means nothing.
  const skewMs = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockSkewMs = Math.abs(skewMs) > 3000 ? skewMs : 0;
  return result;
}
