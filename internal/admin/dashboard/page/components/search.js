// Search fields. Each is bound to a parameter of the page's address, which must never hold a password.

import { h } from "../lib/dom.js";
import { getParam } from "../lib/route.js";
import { setFilter } from "./controls.js";

const debounceMs = 200;

/**
 * What has been typed into each field since the address last changed in another way, as by Back.
 * @type {Map<string, {text: string, timer: ReturnType<typeof setTimeout>}>}
 */
const drafts = new Map();

addEventListener("hashchange", () => {
  drafts.forEach(({ timer }) => clearTimeout(timer));
  drafts.clear();
});

const ipAddress = /^(\d+(\.\d+){3}|\[[\da-f:.]+\])$/i;
const hostName = /^([\w-]+(\.[\w-]+)+|localhost)$/;
/** A host with a port and the login's hash, or an IPv6 address or prefix, each possibly incomplete. */
const plainExit =
  /^(([\w-]+\.[\w.-]+|localhost|\[[\da-f:.]+\])?:\d*(~\w*)?|\[?([23f][\da-f]{3}|:):[\da-f:]*\]?(\/\d*)?)$/i;

/**
 * Returns the host and port of a URL or of a line in any list format. Of other text with a colon or an at sign,
 * such as a login that is half typed, only the first field is returned.
 * @param {string} text
 */
export function extractExit(text) {
  if (plainExit.test(text)) return text;
  const line = text.replace(/^\w+:\/\//, "");
  const fields = (line === text ? line : line.replace(/[/?#][^@]*$/, "")).match(/\[[\da-f:.]+\]|[^\s:@,;|"]+/gi) ?? [];
  const isEndpoint = (/** @type {number} */ i) => /^\d{1,5}$/.test(fields[i + 1] ?? "");
  const address = fields.findIndex((field, i) => ipAddress.test(field) && isEndpoint(i));
  if (address >= 0) return `${fields[address]}:${fields[address + 1]}`;
  const hosts = fields.flatMap((field, i) => (hostName.test(field) && isEndpoint(i) ? [i] : []));
  // In ann.lee:1234:gate.example.com:80, either number may be the password.
  if (hosts.length > 1) return hosts.map((i) => fields[i]).reduce((a, b) => (countDots(a) > countDots(b) ? a : b));
  if (hosts.length === 1) return `${fields[hosts[0]]}:${fields[hosts[0] + 1]}`;
  if (fields.length >= 4 && isEndpoint(fields.length - 2) && !isEndpoint(0)) return fields.slice(-2).join(":");
  if (line !== text && line.includes("@")) return fields.at(-1) ?? "";
  return /[:@]/.test(text) ? (fields[0] ?? "") : text;
}

/** @param {string} text */
const countDots = (text) => text.split(".").length;

/** An origin is named without its port. @param {string} text */
export const extractOrigin = (text) =>
  extractExit(text)
    .replace(/^(\[.*\]|[^:]+):\d*$/, "$1")
    .replace(/^\[(.*)\]$/, "$1");

/** For a name, in which an at sign is usual. @param {string} text */
const dropPassword = (text) => (text.includes(":") ? extractExit(text) : text);

/** For a URL. The records have no values in their queries either. @param {string} text */
export function dropUrlSecrets(text) {
  if (!/[/?]/.test(text) || /^[^:]+:(?!\/\/)[^:]*:[^:]*:/.test(text)) return dropPassword(text);
  return text.replace(/^(\w+:\/\/)?[^/?]*:[^/?]*@/, "$1").replace(/\?.*/, (query) => query.replace(/=[^&]+/g, "=*"));
}

/**
 * @param {string} name
 * @param {string} label
 * @param {(text: string) => string} [extract] Returns the part of the text to search for.
 */
export function renderSearchField(name, label, extract = dropPassword) {
  return h("input", {
    key: name,
    type: "search",
    name,
    value: drafts.get(name)?.text ?? getParam(name),
    placeholder: label,
    "aria-label": label,
    autocomplete: "off",
    spellcheck: "false",
    oninput(event) {
      const { value } = /** @type {HTMLInputElement} */ (event.target);
      const term = extract(value.trim());
      const isPasted = event instanceof InputEvent && event.inputType === "insertFromPaste";
      clearTimeout(drafts.get(name)?.timer);
      drafts.set(name, { text: isPasted ? term : value, timer: setTimeout(() => setFilter(name, term), debounceMs) });
    },
  });
}
