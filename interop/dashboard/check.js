// Takes a browser's path, a node's client and admin addresses, the size of its group, and a folder
// for screenshots. A node that is alone is a cluster's.

import assert from "node:assert/strict";
import { Redis } from "ioredis";
import { chromium } from "playwright-core";

const [executablePath, address, admin, nodes, folder] = process.argv.slice(2);
const KEY = '<img src=x onerror="document.title=1">';
const NAME = "</p><script>alert(1)</script>";
const PASSWORD = "a secret";
const SPIN = "local at = os.clock() + 0.2 while os.clock() < at do end";

const redis = new Redis(`redis://${address}`, { connectionName: NAME });
await redis.set("big", "x".repeat(1 << 20));
const reads = redis.pipeline().set(KEY, "1");
for (let number = 0; number < 100; number++) {
  reads.get(KEY);
}
await reads.exec();
await redis.eval(SPIN, 0);
await redis.config("SET", "requirepass", PASSWORD);

const browser = await chromium.launch({ executablePath });
const stranger = await browser.newPage();
assert.equal((await stranger.request.get(`http://${admin}/`)).status(), 401);

const page = await browser.newPage({ httpCredentials: { username: "", password: PASSWORD } });
/** @type {string[]} */
const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("console", (message) => complaints.push(message.text()));
page.on("request", (request) => {
  if (new URL(request.url()).host !== admin) {
    complaints.push(`it asked for ${request.url()}`);
  }
});
await page.goto(`http://${admin}/`);

// Only a refresh can bring this key.
await redis.set("later", "x".repeat(2 << 20));
await page.locator("#big-keys tbody tr:first-child", { hasText: "later" }).waitFor();
await page.locator("#causes li", { hasText: `a script of client "${NAME}"` }).waitFor();
assert.equal(await page.locator("#hot-keys code").first().textContent(), KEY);
assert.equal(await page.locator("main img, main script").count(), 0);
assert.equal(await page.locator("#members tbody tr").count(), Number(nodes));
assert.equal(await page.locator("#links tbody tr").count(), nodes === "1" ? 0 : Number(nodes));
assert.equal(await page.locator("#slots svg").count(), nodes === "1" ? 1 : 0);
assert.match(await page.locator("#tenants").innerText(), /default/);
assert.ok((await page.locator('.chart:has(polyline[stroke="#000001"])').count()) >= 4);

const backgrounds = new Set();
for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
  for (const width of [1280, 360]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    const path = `${folder}/${colorScheme}-${width}.png`;
    await page.screenshot({ path, fullPage: true, caret: "initial" });
  }
}
assert.equal(backgrounds.size, 2);
assert.deepEqual(complaints, []);

// Markup that got into the page would still not run.
const hasRun = await page.evaluate(() => {
  const script = document.createElement("script");
  script.textContent = "document.title = 'run'";
  document.body.append(script);
  return document.title === "run";
});
assert.equal(hasRun, false);

await redis.config("SET", "requirepass", "another");
await page.locator("#trouble", { hasText: "These figures are old" }).waitFor();

await browser.close();
redis.disconnect();
