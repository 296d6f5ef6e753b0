// Rules for the mouse and the keyboard that apply to the whole page.

import { navigate, getParam } from "./route.js";

export function addInputListeners() {
  addEventListener("click", ignoreSecondClick, { capture: true });
  addEventListener("keydown", handleKeyDown);
  addEventListener("focusin", revealFocusedElement);
}

/**
 * The first click may have changed what lies under the pointer. Only pagers and fields are meant to be clicked that fast.
 * @param {MouseEvent} event
 */
function ignoreSecondClick(event) {
  if (event.detail < 2 || (event.target instanceof Element && event.target.matches(".step, input"))) return;
  event.preventDefault();
  event.stopPropagation();
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (event.key === "Escape" && getParam("show")) {
    navigate({ show: "" });
  } else if (event.key === "Enter" && event.repeat) {
    // A held key would press a button again and again.
    event.preventDefault();
  } else if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.querySelector("main input[type=search]"))?.focus();
  }
}

/**
 * Closes the drawer when the keyboard reaches something behind it.
 * @param {FocusEvent} event
 */
function revealFocusedElement({ target }) {
  const drawer = document.getElementById("drawer");
  if (!drawer || !(target instanceof Element) || drawer.contains(target) || !target.matches(":focus-visible")) return;
  const { left, width } = target.getBoundingClientRect();
  if (left + width / 2 >= drawer.getBoundingClientRect().left) navigate({ show: "" });
}
