// The drawer beside the page. It is not modal, so that one cell after another can be opened.

import { h } from "../lib/dom.js";
import { getDrawerKey, navigate, getParam } from "../lib/route.js";
import { renderClassDetail } from "./class.js";
import { renderDropDetail } from "./drop.js";
import { renderExitDetail } from "./exit.js";
import { renderWafDetail } from "./waf.js";
import { renderOriginDetail } from "./origin.js";
import { renderPairDetail } from "./pair.js";
import { renderRequestDetail } from "./request.js";
import { renderSessionDetail } from "./session.js";

/** @import { Child } from "../lib/dom.js" */
/** @typedef {{kind: string, title: Child, body: Child}} Detail */

/** @type {Map<string, () => Detail>} */
const detailRenderers = new Map([
  ["pair", () => renderPairDetail(getParam("exit"), getParam("origin"))],
  ["class", () => renderClassDetail(getParam("kind"), getParam("class"), getParam("origin"))],
  ["exit", () => renderExitDetail(getParam("exit"))],
  ["origin", () => renderOriginDetail(getParam("origin"))],
  ["session", () => renderSessionDetail(getParam("session"), getParam("user"))],
  ["request", () => renderRequestDetail(getParam("request"))],
  ["guard", () => renderWafDetail(getParam("guard"))],
  ["drop", renderDropDetail],
]);

export function renderDrawer() {
  const detail = detailRenderers.get(getParam("show"))?.();
  if (!detail) return false;
  const close = h(
    "button.button",
    { "aria-label": "Close", title: "Close (Esc)", onclick: () => navigate({ show: "" }) },
    "×",
  );
  return h(
    "aside.drawer",
    {
      id: "drawer",
      key: getDrawerKey(),
      role: "dialog",
      "aria-labelledby": "subject",
      tabindex: -1,
      "data-focus-fallback": true,
    },
    h("header", {}, h("div", {}, h("p.faint", {}, detail.kind), h("h2", { id: "subject" }, detail.title)), close),
    detail.body,
  );
}

let openDrawerKey = "";
/** @type {Element | null} */
let opener = null;

/** After a paint, takes the focus into a drawer that has opened, or back to what opened it. */
export function syncDrawerFocus() {
  if (openDrawerKey === getDrawerKey()) return;
  openDrawerKey = getDrawerKey();
  const focused = document.activeElement === document.body ? null : document.activeElement;
  if (openDrawerKey) {
    opener = focused ?? opener;
    document.getElementById("drawer")?.focus();
  } else if (!focused) {
    const focusTarget = opener?.isConnected
      ? opener
      : document.querySelector('main [tabindex="0"], main [data-focus-fallback]');
    if (focusTarget instanceof HTMLElement) focusTarget.focus();
  }
}
