// The same page at 500 ports, and at 10,000.

import assert from "node:assert/strict";
import { sees, shoot, suite, texts } from "./browser.js";
import { client, crowd } from "./cloud.js";

const MAX_ELEMENTS = 4000;
const outside = await client().external();
const names = (prefix, length) => Array.from({ length }, (_, index) => `${prefix}${index + 1}`);

async function isSmall(page) {
  const elements = await page.locator("*").count();
  assert(elements < MAX_ELEMENTS, `the page has ${elements} elements`);
  assert(await page.evaluate(() => [...document.querySelectorAll("#canvas, html")].every((it) => it.scrollWidth <= it.clientWidth)));
}

async function spread(page, hosts) {
  const rewrite = (pattern, change) =>
    page.route(pattern, async (route) => {
      const response = await route.fetch();
      await route.fulfill(response.ok() ? { response, json: change(await response.json()) } : { response });
    });
  const status = (index) => (index % 2999 === 1 ? "error" : index % 1499 === 2 ? "down" : "active");
  const run = (it, index) => (it.kind === "port" ? { ...it, node: hosts[index % hosts.length], status: status(index) } : it);
  await rewrite(/view=logical/, ({ vertices, edges }) => ({ vertices: vertices.map(run), edges }));
  await rewrite(/view=physical/, ({ vertices, edges }) => {
    const own = vertices.filter((it) => it.kind === "node" || it.kind === "bridge");
    const copy = (id, number) => (own.some((it) => it.id === id) ? id.slice(0, -4) + (1000 + number) : id);
    const moved = (it, host) => (it.kind === "node" ? { name: host } : { node: host });
    const copies = hosts.flatMap((host, number) => own.map((it) => ({ ...it, id: copy(it.id, number), ...moved(it, host) })));
    const wiring = edges.filter((it) => it.kind !== "scheduled");
    return {
      vertices: [...vertices.filter((it) => !own.includes(it)), ...copies],
      edges: hosts.flatMap((_, number) => wiring.map((it) => ({ ...it, from: copy(it.from, number), to: copy(it.to, number) }))),
    };
  });
  const dead = { check: "dead-agent", severity: "error", node: "compute7", record: null, problem: "Its agent is dead.", remedy: "" };
  await rewrite(/health\?/, () => ({ findings: [dead] }));
  await rewrite(/switches$/, ({ switches }) => ({ switches: hosts.flatMap((node) => switches.map((it) => ({ ...it, node }))) }));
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
    await sees(page, ".tile", "1 to check");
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
    await sees(page, "#pointed", "research-web-4999 · 10.0.");
    await sees(page, ".overflow", "4,200 more");
    await isSmall(page);
    await shoot(page, "10000-inside");
  },

  // A lab cannot hold so many nodes, so the server's answers are rewritten on their way.
  async "of 60 nodes is grouped by node"(page) {
    await spread(page, names("compute", 60));
    await page.reload();
    await page.click("#physical");
    await sees(page, ".tile:first-child", /compute7.*dead agent/);
    assert.equal(await page.locator(".tile").count(), 60);
    await isSmall(page);
    await shoot(page, "10000-physical");
    await page.click("#logical");
    await shoot(page, "10000-running");
    await page.fill("#search", "tenant3-web-7");
    await page.keyboard.press("Enter");
    await sees(page, "#attributes", "mac_address");
    await shoot(page, "10000-project");
    await page.click("#physical");
    await sees(page, ".framed .dot[aria-current]");
    assert.equal(await page.locator(".framed").count(), 1);
    await shoot(page, "10000-node");
  },
});
