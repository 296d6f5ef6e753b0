// What replaces the map until there is traffic: the next step to take.

import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { buildHash } from "../lib/route.js";
import { renderPanel } from "../components/panel.js";

/** @import { Status } from "../lib/types.js" */

/** A pool with no list has a gateway, which makes its exits as traffic comes. @param {Status} status */
export function hasExitSource({ exits, pools, sources }) {
  return exits > 0 || pools.some(({ name }) => !sources.some(({ pool }) => pool === name));
}

/** @param {Status} status */
export function renderWelcome(status) {
  const step = hasExitSource(status) ? renderNoTrafficHelp(status) : renderNoExitsHelp();
  const demo = h("p", {}, "To see this page at work on mock sites, run ", h("code", {}, "caddy exitvane demo"), ".");
  return renderPanel("map", "Exits × origins", false, h("div.welcome", {}, step, demo));
}

function renderNoExitsHelp() {
  return [
    h("h3", {}, "No exits yet"),
    h("p", {}, "Put your proxies into a file, one a line, and name it in the Caddyfile:"),
    h("pre", {}, "exitvane {\n    exits proxies.txt\n}"),
    h("p", {}, "If you have, ", h("a", { href: buildHash({ view: "exits" }) }, "see what was read"), "."),
  ];
}

/** @param {import("../lib/types.js").Handler} handler */
function formatSampleCommand({ ports: [port = 8080], needs_login, needs_session }) {
  const user = [needs_login && "USER", needs_session && "session-NAME"].filter(Boolean).join("-");
  const login = user && ` -U ${user}:${needs_login ? "PASSWORD" : "x"}`;
  return `curl -x http://${location.hostname}:${port}${login} https://example.com/`;
}

/** @param {Status} status */
function renderNoTrafficHelp({ exits, handlers }) {
  return [
    h("h3", {}, "No traffic yet"),
    h(
      "p",
      {},
      exits > 0 && `The pools hold ${formatCount(exits, "exit")}. `,
      "Send a request through the proxy, and its site gets a column here:",
    ),
    handlers.length > 0 && h("pre", {}, formatSampleCommand(handlers[0])),
    h("p", {}, "If the proxy has another host name than this page, use that one."),
  ];
}
