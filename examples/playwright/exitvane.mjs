// A Playwright helper that tells exitvane the status of a session's pages.
import { createRequire } from "node:module";

/** @typedef {"KEEP" | "RETRY_SAME" | "REPIN" | "DEMOTE"} Action */

const { version } = /** @type {{ version: string }} */ (createRequire(import.meta.url)("playwright-core/package.json"));
if (version.localeCompare("1.65", "en", { numeric: true }) < 0) {
  throw new Error(
    `Playwright ${version} responds to a site's own 401 with the proxy's login, which gives that site your password; ` +
      "upgrade to 1.65 or later",
  );
}

const server = `http://${process.env.EXITVANE ?? "127.0.0.1:8080"}`;
const [user, ...password] = (process.env.EXITVANE_AUTH ?? "anyone:x").split(":");

/**
 * Opens a context whose traffic leaves by one session's exit.
 * @param {import("playwright-core").Browser} browser
 * @param {string} name
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export function openSession(browser, name, options) {
  const proxy = { server, username: `${user}-session-${name}`, password: password.join(":") };
  return browser.newContext({ ...options, proxy });
}

/**
 * Reports the answer to a navigation, and returns what exitvane did about it.
 * After REPIN the context's open tunnels still use the old exit: close it, and
 * open the session again with its storageState.
 * @param {string} name
 * @param {import("playwright-core").Response} response
 * @param {boolean} [blocked] Whether the page is a block, whatever its status.
 * @returns {Promise<Action>}
 */
export async function report(name, response, blocked = false) {
  const headers = response.headers();
  // exitvane classifies plain and inspected responses itself; a report would count them twice.
  const judged = /** @type {Action | undefined} */ (headers["exitvane-action"]);
  if (judged && !(blocked && judged === "KEEP")) return judged;

  const { request } = response.frame().page();
  const answer = await request.post("http://exitvane.internal/feedback", {
    data: { session: name, url: response.url(), status: response.status(), blocked, retry_after: headers["retry-after"] },
  });
  if (!answer.ok()) throw new Error(`feedback refused: ${await answer.text()}`);
  return /** @type {{ action: Action }} */ (await answer.json()).action;
}
