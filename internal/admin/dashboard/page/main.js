// Starts the page. Each paint draws all of it from the address and the latest responses.

import { renderDrawer, syncDrawerFocus } from "./details/drawer.js";
import { render } from "./lib/dom.js";
import { addInputListeners } from "./lib/input.js";
import { setPaintFunction, repaint } from "./lib/paint.js";
import { subscribeToEvents } from "./lib/stream.js";
import { applyTheme } from "./lib/theme.js";
import { trackRoutes } from "./lib/snapshot.js";
import { renderAlerts, renderShell, getTitle } from "./views/shell.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

setPaintFunction(() => {
  trackRoutes(() => render(app, [renderShell(), renderDrawer(), renderAlerts()]));
  syncDrawerFocus();
  document.title = getTitle();
});

addEventListener("hashchange", repaint);
addEventListener("resize", repaint);

addInputListeners();
applyTheme();
subscribeToEvents();
repaint();
