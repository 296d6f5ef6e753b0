// Fetch numbered pages through https_proxy without retries, and print each status or error.
// Usage: node crawl.mjs node-agent|node-fetch|chromium SITE REQUEST_COUNT POST_INTERVAL
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import tls from "node:tls";

/** @typedef {(method: string, url: string, body?: string) => Promise<number | undefined>} Send */

const [client, site, requestCount, postInterval] = process.argv.slice(2);
const proxy = new URL(process.env.https_proxy ?? "");

/**
 * Node 20 has no proxy support of its own, so both of its clients get their sockets from here.
 * @param {unknown} _options
 * @param {(error: Error | null, socket: tls.TLSSocket) => void} callback
 */
function openTunnel(_options, callback) {
  const { host, hostname } = new URL(site);
  const request = http.request(proxy, { method: "CONNECT", path: host }).end();
  request.on("connect", (_, socket) => {
    const secure = tls.connect({ socket, host: hostname }, () => callback(null, secure));
  });
}

/** @returns {Send} */
function createAgentSender() {
  const agent = Object.assign(new https.Agent({ keepAlive: true }), { createConnection: openTunnel });
  return async (method, url, body) => {
    const [response] = await once(https.request(url, { method, agent }).end(body), "response");
    await once(response.resume(), "end");
    return response.statusCode;
  };
}

/** @returns {Send} */
function createFetchSender() {
  // Creating a Headers object loads the bundled undici, whose Agent class Node does not export.
  new Headers();
  const Agent = Reflect.get(globalThis, Symbol.for("undici.globalDispatcher.1")).constructor;
  const options = { dispatcher: new Agent({ connect: openTunnel }) };
  return async (method, url, body) => {
    const response = await fetch(url, { ...options, method, body });
    await response.arrayBuffer();
    return response.status;
  };
}

/** @returns {Promise<[Send, () => Promise<void>]>} */
async function createChromiumSender() {
  const { chromium } = await import("playwright-core");
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, proxy: { server: proxy.origin } });
  /** @type {Send} */
  const send = async (_, url) => {
    const context = await browser.newContext();
    try {
      return (await (await context.newPage()).goto(url))?.status();
    } finally {
      await context.close();
    }
  };
  return [send, () => browser.close()];
}

const [send, close] =
  client === "chromium"
    ? await createChromiumSender()
    : [client === "node-agent" ? createAgentSender() : createFetchSender()];
for (let n = 1; n <= Number(requestCount); n++) {
  const sent =
    n % Number(postInterval) === 0 ? send("POST", `${site}/order/${n}`, `item=${n}`) : send("GET", `${site}/item/${n}`);
  console.log(await sent.catch((/** @type {Error} */ error) => error.name));
}
await close?.();
process.stdout.write("", () => process.exit());
