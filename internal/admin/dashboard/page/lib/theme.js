// Follows the system's light or dark, unless the reader has chosen the other.

import { repaint } from "./paint.js";

const storageKey = "exitvane-theme";
const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
const getSystemTheme = () => (darkModeQuery.matches ? "dark" : "light");

let chosenTheme = withStorage((storage) => storage.getItem(storageKey));

export const getOtherTheme = () => ((chosenTheme ?? getSystemTheme()) === "dark" ? "light" : "dark");

export function applyTheme() {
  document.documentElement.style.colorScheme = chosenTheme ?? "";
  darkModeQuery.onchange = repaint;
}

export function toggleTheme() {
  chosenTheme = getOtherTheme() === getSystemTheme() ? null : getOtherTheme();
  withStorage((storage) => (chosenTheme ? storage.setItem(storageKey, chosenTheme) : storage.removeItem(storageKey)));
  applyTheme();
  repaint();
}

/**
 * Storage throws where site data is blocked. The choice then lasts as long as the page.
 * @template T
 * @param {(storage: Storage) => T} use
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
