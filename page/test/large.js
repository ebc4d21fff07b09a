// The same page at 500 ports, and at 10,000.

import assert from "node:assert/strict";
import { sees, shoot, suite, texts } from "./browser.js";
import { client, crowd } from "./cloud.js";

const MOST_ELEMENTS = 4000;
const outside = await client().external();
const names = (prefix, length) => Array.from({ length }, (_, index) => `${prefix}${index + 1}`);

async function isSmall(page) {
  const elements = await page.locator("*").count();
  assert(elements < MOST_ELEMENTS, `the page has ${elements} elements`);
  assert(await page.evaluate(() => [...document.querySelectorAll("#canvas, html")].every((it) => it.scrollWidth <= it.clientWidth)));
}

await suite("a large cloud", {
  async "of 500 ports shows each as a dot"(page) {
    await crowd(outside, names("team", 4), [80, 40, 5]);
    await sees(page, '[data-stat="Ports"]', "of 500");
    assert.deepEqual([await page.locator(".dot").count(), await page.locator(".chip").count()], [480, 20]);
    await isSmall(page);
    await shoot(page, "500");
  },

  async "of 10,000 ports is grouped by project"(page) {
    await crowd(outside, names("tenant", 30), [100, 50]);
    await crowd(outside, ["research"], [5000]);
    const [port] = (await client().send("GET", "ports?name=tenant17-app-9")).ports;
    await client().send("PUT", `ports/${port.id}`, { port: { "binding:host_id": "node1" } });
    await sees(page, '[data-stat="Ports"]', "of 10,000");
    await sees(page, ".tile", "1 in trouble");
    const tiles = await texts(page, ".tile .name");
    assert.deepEqual([tiles.length, tiles[0]], [35, "tenant17"]);
    await isSmall(page);
    await shoot(page, "10000");

    await page.click(".tile");
    assert.deepEqual(await texts(page, ".head .name"), ["tenant17-app", "tenant17-web"]);
    await sees(page, `.dot[data-id="${port.id}"][data-condition=warn]`);
    await page.keyboard.press("Escape");
    await sees(page, ".tile");

    await page.fill("#search", "research-web-4999");
    await page.keyboard.press("Enter");
    await sees(page, "#outline h3", "research-web-4999");
    assert.match(await page.getAttribute(".dot:focus", "title"), /^research-web-4999 /);
    await sees(page, ".overflow", "4,200 more");
    await isSmall(page);
    await shoot(page, "10000-inside");
  },
});
