// Open a URL three times as each of two sessions: node session.mjs URL
// The proxy needs require_session, as a browser names its session only after a 407.
// With a real password use openSession from exitvane.mjs, which refuses a Playwright that would leak it.
import { chromium } from "playwright-core";

const server = `http://${process.env.EXITVANE ?? "127.0.0.1:8080"}`;
const [url] = process.argv.slice(2);
if (!url) throw new Error("expected one argument, a URL");

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
try {
  for (const name of ["alice", "bob"]) {
    // A context has its own cookies and connections, so each is one session.
    const context = await browser.newContext({ proxy: { server, username: `session-${name}`, password: "x" } });
    const page = await context.newPage();
    for (let i = 0; i < 3; i++) {
      await page.goto(url);
      console.log(name, (await page.innerText("body")).trim());
    }
  }
} finally {
  await browser.close();
}
