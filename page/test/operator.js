// A lab of three nodes, with real guests.

import assert from "node:assert/strict";
import { endsAt, exported, sees, shoot, suite, texts, trace } from "./browser.js";
import { adminOf, deuteron, shop } from "./cloud.js";

const { api, ports } = await shop();
const chip = (name) => `.chip[data-id="${ports[name].id}"]`;

await suite("an operator", {
  async "sees both views, a record and its flows"(page) {
    await sees(page, ".verdict", "No fault known");
    assert.deepEqual(await texts(page, ".head .name"), ["builds", "frontend", "services", "storage"]);
    assert.equal(await page.locator("#edges path").count(), 6);
    assert.match(await page.textContent('[data-stat="Ports"]'), /9 of 10 active/);
    await sees(page, chip("web-1"), "203.0.113.80");
    await shoot(page, "10-logical");

    await page.click("#physical");
    assert.deepEqual(await texts(page, ".framed:nth-child(3) .box .name"), ["node3", "br-tun", "br-int"]);
    await page.click(`.framed:nth-child(2) ${chip("web-2")}`);
    await sees(page, "#attributes", ports["web-2"].mac_address);
    await page.click("#flows button");
    await sees(page, "#flows .flow", "web-2");
    await shoot(page, "10-physical");
    await page.click(".hub");
    await page.click("#flows button");
    await sees(page, "#flows .bridge", "node1 br-tun");
    await sees(page, "#flows .flow", "when");
    await page.goBack();
    await page.reload();
    await sees(page, "#outline h3", "web-2");
  },

  async "needs no mouse"(page) {
    const focused = () => page.textContent(":focus .name");
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    await sees(page, ".chip");
    await press("g");
    assert.equal(await focused(), "public");
    await press("ArrowRight", "ArrowDown", "ArrowRight", "ArrowDown", "ArrowRight");
    assert.equal(await focused(), "web-2");
    await press("Enter");
    await sees(page, "#outline h3", "web-2");
    assert.equal(await focused(), "web-2");
    await press("/");
    await page.keyboard.type(ports.queue.fixed_ips[0].ip_address);
    await press("Enter", "2");
    await sees(page, ".framed .chip[aria-current]", "queue");
    const ground = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    const light = await ground();
    await press("Escape", "d", "?");
    await sees(page, "dialog[open]", "Search");
    await press("Enter");
    await sees(page, "#health", "Needs attention");
    assert.equal(await page.locator("dialog[open]").count(), 0);
    assert.notEqual(await ground(), light);
  },

  async "sees a trace drawn on both views"(page) {
    const traced = () => texts(page, "[data-traced] .name");
    await page.click(chip("web-1"));
    await page.click("text=Trace from here");
    await page.keyboard.type("db-p");
    await page.click("#to-offers [role=option]");
    await trace(page, {}, 22);
    await sees(page, "#trace-result .command", "--dst-port 22");
    assert.deepEqual(await traced(), ["edge", "frontend", "web-1", "storage", "db-primary"]);
    assert.equal(await page.locator("[data-verdict=bad] .travelled").count(), 2);
    assert(await endsAt(page, chip("db-primary")));
    await shoot(page, "10-trace");

    await trace(page, {}, 5432);
    await sees(page, ".outcome", "Delivered");
    await page.click("#physical");
    assert.deepEqual(await traced(), ["overlay", "br-tun", "br-int", "web-1", "br-tun", "br-int", "db-primary"]);
    await trace(page, { from: "198.18.0.1", to: "203.0.113.80" }, 443);
    assert.deepEqual(await traced(), ["physnet1", "br-ex", "br-int", "web-1"]);

    await page.click("#logical");
    await trace(page, { from: "runner", to: "db-primary" }, 5432);
    assert(await endsAt(page, ".backbone"));
    assert.equal(await page.locator(".untravelled").count(), 1);
    await trace(page, { to: "db-prime" }, 5432);
    await sees(page, "#trace-result .complaint", "db-primary");
    assert.deepEqual(await traced(), []);
  },

  async "follows changes, whatever the names"(page) {
    const name = '<img src=x onerror="alert(1)"><script>alert(2)</script>';
    await sees(page, ".chip");
    const other = adminOf("<b>project");
    const network = await other.create("network", { name, description: name });
    const port = await other.create("port", { name, network_id: network.id });
    await sees(page, `.chip[data-id="${port.id}"]`, name);
    await sees(page, ".change", "created");
    await page.fill("#search", "onerror network");
    await sees(page, "[role=option]", "<b>project");
    await page.keyboard.press("Enter");
    await sees(page, "#attributes dd", name);
    assert.equal(await page.locator("#app :is(script, b, img[src=x])").count(), 0);

    assert.match(await exported(page, "svg"), /network &lt;img src=x/);
    await other.send("DELETE", `ports/${port.id}`);
    await other.send("DELETE", `networks/${network.id}`);
    await sees(page, "#outline", "This record is gone");
  },

  async "is told of a dead agent, and of a dead server"(page) {
    await sees(page, ".verdict", "No fault known");
    await api.send("PUT", `ports/${ports.spare.id}`, { port: { "binding:host_id": "node1" } });
    deuteron("lab", "kill", "node3/agent");
    await sees(page, "#health .notice[data-condition=bad]", "node3");
    await sees(page, "#health .notice[data-condition=warn]", "spare");
    await sees(page, ".verdict[data-condition=bad]", "1 failing");
    await page.click("#physical");
    await shoot(page, "10-trouble");
    deuteron("lab", "kill", "server1");
    await sees(page, "#stale", "does not answer");
    await sees(page, ".verdict", "Not known");
    deuteron("lab", "start", "server1");
    await sees(page, "#pulse", "Live");
  },
});
