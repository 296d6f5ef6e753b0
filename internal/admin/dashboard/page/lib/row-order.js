// Keeps rows from moving under the pointer or the keyboard's focus, where a click would land on the wrong one.

/**
 * @typedef {object} List
 * @property {string} id That of the element.
 * @property {string} from The URL that gave its rows.
 * @property {string} [axis]
 * @property {boolean} [isImmutable] Whether a row stays valid after it has left the list.
 */

/** @type {Map<string, {from: string, rows: unknown[]}>} */
const renderedRows = new Map();

/** Returns the element while it is in use. @param {string} id */
export const findActiveElement = (id) => document.querySelector(`#${id}:is(:hover, :has(:focus-visible))`);

/**
 * @template T
 * @param {List} list
 * @param {T[]} rows
 * @param {(before: T[]) => T[]} arrange Returns the rows to draw while the list is in use.
 */
function arrangeRows({ id, axis = "", from }, rows, arrange) {
  const last = renderedRows.get(id + axis);
  const shown = last?.from === from && findActiveElement(id) ? arrange(/** @type {T[]} */ (last.rows)) : rows;
  renderedRows.set(id + axis, { from, rows: shown });
  return shown;
}

/**
 * For read-only lists: rows keep their positions, and new ones take those that become free.
 * @template T
 * @param {List} list
 * @param {T[]} rows
 * @param {(row: T) => string} getKey
 */
export function keepRowOrder(list, rows, getKey) {
  return arrangeRows(list, rows, (before) => {
    const byKey = new Map(rows.map((row) => [getKey(row), row]));
    const known = new Set(before.map(getKey));
    const added = rows.filter((row) => !known.has(getKey(row)));
    return [...before.flatMap((row) => byKey.get(getKey(row)) ?? added.shift() ?? []), ...added];
  });
}

/**
 * For clickable lists: a removed row stays, with its last values. New rows wait, unless they come last.
 * @template T
 * @param {List} list
 * @param {T[]} rows
 * @param {(row: T) => string} getKey
 */
export function retainRows(list, rows, getKey) {
  return arrangeRows(list, rows, (before) => {
    const byKey = new Map(rows.map((row) => [getKey(row), row]));
    const known = new Set(before.map(getKey));
    const kept = before.map((row) => byKey.get(getKey(row)) ?? row);
    const following = rows.slice(rows.findLastIndex((row) => known.has(getKey(row))) + 1);
    return [...kept, ...following].slice(0, Math.max(kept.length, rows.length));
  });
}
