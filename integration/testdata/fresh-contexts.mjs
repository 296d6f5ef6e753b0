// Visit each URL in a fresh browser context, and print a hash of its HTML:
// node fresh-contexts.mjs CHROMIUM PROXY URL...
import { createHash } from "node:crypto";
import { chromium } from "playwright-core";

const [executablePath, server, ...urls] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--ignore-certificate-errors", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
try {
  for (const url of urls) {
    const context = await browser.newContext({ proxy: { server: String(server) } });
    const page = await context.newPage();
    await page.goto(url, { timeout: 120_000 });
    const html = await page.evaluate(() => document.fonts.ready.then(() => document.documentElement.outerHTML));
    console.log(createHash("sha256").update(html).digest("hex"));
    await context.close();
  }
} finally {
  await browser.close();
}
