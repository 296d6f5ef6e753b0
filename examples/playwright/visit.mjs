// Visit URLs in turn as each of two sessions, with feedback: node visit.mjs URL...
import { chromium } from "playwright-core";
import { openSession, report } from "./exitvane.mjs";

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });

/** @param {string} name */
async function visitAll(name) {
  let page = await (await openSession(browser, name)).newPage();
  for (const url of process.argv.slice(2)) {
    const response = await page.goto(url);
    if (!response) continue; // Only the fragment changed.
    const action = await report(name, response);
    console.log(name, response.status(), action, await page.title());
    if (action === "REPIN") {
      const storageState = await page.context().storageState();
      await page.context().close();
      page = await (await openSession(browser, name, { storageState })).newPage();
    }
  }
}

try {
  await Promise.all(["alice", "bob"].map(visitAll));
} finally {
  await browser.close();
}
