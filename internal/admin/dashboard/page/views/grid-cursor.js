// The keyboard's position in the heat map. It follows a row and a column by name, so a refresh does not move it.

import { repaint } from "../lib/paint.js";
import { replaceParams } from "../lib/route.js";

/** @import { Heatmap, Page } from "../lib/types.js" */

/** The index of the headings on either axis. */
const headingIndex = -1;

/** @typedef {{name?: string, index: number}} Position `index` counts where the name is not on the page. */

/** @type {Position} */
let row = { index: 0 };
/** @type {Position} */
let column = { index: 0 };

/**
 * @param {Position} position
 * @param {string[]} names
 */
function findIndex({ name, index }, names) {
  return name !== undefined && names.includes(name) ? names.indexOf(name) : Math.min(index, names.length - 1);
}

/**
 * Changes the page of one axis if there is one in that direction, and sets the cursor's index on it.
 * @param {Page<unknown>} page
 * @param {string} parameter
 * @param {number} direction
 * @param {Position} position
 * @param {number} targetIndex
 */
function stepPage({ offset, limit, total }, parameter, direction, position, targetIndex) {
  if (direction < 0 ? offset === 0 : offset + limit >= total) return false;
  position.index = targetIndex;
  replaceParams({ [parameter]: Math.max(0, offset + direction * limit) });
  return true;
}

/**
 * @param {Heatmap} page
 * @param {string[]} rows
 * @param {string[]} columns
 */
export function createGridCursor(page, rows, columns) {
  const [lastRow, lastColumn] = [rows.length - 1, columns.length - 1];
  const shown = [findIndex(row, rows), findIndex(column, columns)];

  /**
   * Returns the cell that a key leads to, "paged" if it changed the page, or nothing for other keys.
   * @param {KeyboardEvent} event
   * @param {number} r
   * @param {number} c
   * @returns {[number, number] | "paged" | undefined}
   */
  function findTargetCell({ key, ctrlKey }, r, c) {
    /** @type {(direction: number, targetIndex: number) => boolean} */
    const pageRows = (direction, targetIndex) => stepPage(page, "offset", direction, row, targetIndex);
    /** @type {(direction: number, targetIndex: number) => boolean} */
    const pageColumns = (direction, targetIndex) =>
      stepPage(page.origins, "origin_offset", direction, column, targetIndex);
    switch (key) {
      case "ArrowUp":
        return r === 0 && pageRows(-1, Infinity) ? "paged" : [r - 1, c];
      case "ArrowDown":
        return r === lastRow && pageRows(1, 0) ? "paged" : [r + 1, c];
      case "ArrowLeft":
        return c === 0 && pageColumns(-1, Infinity) ? "paged" : [r, c - 1];
      case "ArrowRight":
        return c === lastColumn && pageColumns(1, 0) ? "paged" : [r, c + 1];
      case "PageUp":
        return pageRows(-1, r) ? "paged" : [0, c];
      case "PageDown":
        return pageRows(1, r) ? "paged" : [lastRow, c];
      case "Home":
        return ctrlKey ? [0, 0] : [r, r === headingIndex ? 0 : headingIndex];
      case "End":
        return [ctrlKey ? lastRow : r, lastColumn];
    }
  }

  return {
    /**
     * One element of the grid is a stop for Tab: the one at the cursor.
     * @param {number} r
     * @param {number} c
     * @returns {import("../lib/dom.js").Props}
     */
    getFocusProps: (r, c) => ({
      tabindex: r === shown[0] && c === shown[1] ? 0 : -1,
      onfocus() {
        row = { name: rows[r], index: r };
        column = { name: columns[c], index: c };
        repaint();
      },
    }),

    /** @param {KeyboardEvent} event */
    onkeydown(event) {
      const cell = event.target;
      if (!(cell instanceof HTMLTableCellElement) || event.altKey || event.metaKey) return;
      if (event.key === "Enter" || event.key === " ") {
        event.preventDefault();
        return cell.click();
      }
      const line = /** @type {HTMLTableRowElement} */ (cell.parentElement);
      const to = findTargetCell(event, line.rowIndex - 1, cell.cellIndex - 1);
      if (to) event.preventDefault();
      if (Array.isArray(to)) cell.closest("table")?.rows[to[0] + 1]?.cells[to[1] + 1]?.focus();
    },
  };
}
