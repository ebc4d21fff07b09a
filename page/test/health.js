// Faults come and go in a real lab, and the page must follow in time.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { asTenant, press, sees, shoot, suite, texts, trace } from "./browser.js";
import { adminOf, balance, deuteron, shop } from "./cloud.js";

const { api, ports } = await shop();
const bind = (host) => api.send("PUT", `ports/${ports.spare.id}`, { port: { "binding:host_id": host } });
const isWell = (page) => sees(page, ".verdict", "No fault known");

async function within(seconds, what, seen) {
  const started = performance.now();
  await seen;
  const took = (performance.now() - started) / 1000;
  console.log(`${what} took ${took.toFixed(1)} s`);
  assert(took < seconds, `${what} took ${took} s`);
}

await suite("health", {
  async "follows a failed binding within 5 s, in one list"(page) {
    for (const isTenant of [false, true]) {
      if (isTenant) await asTenant(page, "shop");
      await isWell(page);
      await bind("nowhere");
      await within(5, "a failed binding", sees(page, "#health .notice[data-condition=bad]", "spare"));
      assert.deepEqual([await page.textContent(".verdict"), await page.locator("#health .notice").count()], ["1 failing", 1]);
      assert.equal(/nowhere/.test(await page.textContent("#health")), !isTenant);
      await sees(page, `.chip[data-id="${ports.spare.id}"] [data-condition=bad]`);
      await bind("");
      await within(5, "a mended binding", isWell(page));
      assert.equal(await page.locator("#health .notice").count(), 0);
    }
  },

  async "notes what an owner has disabled, with the command that undoes it"(page) {
    await isWell(page);
    await api.send("PUT", `ports/${ports.queue.id}`, { port: { admin_state_up: false } });
    await sees(page, "#health .notice[data-condition=idle]", "queue");
    assert.deepEqual(await texts(page, "#health .command"), [`openstack port set --enable ${ports.queue.id}`]);
    assert.equal((await page.textContent("#health")).split("openstack").length, 2);
    await isWell(page);
    await shoot(page, "health-note");
    await api.send("PUT", `ports/${ports.queue.id}`, { port: { admin_state_up: true } });
    await sees(page, "#health", "Nothing.");
  },

  async "tells a tenant of a balancer that answers 503"(page) {
    await asTenant(page, "shop");
    const site = await balance(api, "site", ports["web-1"], "HTTP", 443, [ports["web-2"]]);
    await api.post("lbaas/healthmonitors", "healthmonitor", { pool_id: site.pool.id, type: "TCP", delay: 1, timeout: 1, max_retries: 1, max_retries_down: 1 });
    await sees(page, "#health .notice[data-condition=bad]", "site-pool of load balancer site has no working member");
    const curl = ["curl", "--noproxy", "*", "-so", "/dev/null", "-m", "30", "-w", "%{http_code}", `http://${site.vip_address}:443/`];
    assert.equal(deuteron("lab", "exec", "web-1", "--", ...curl), "503");
    await sees(page, ".service[data-condition=bad]", "site");
    await shoot(page, "health-balancer");
    await api.send("DELETE", `lbaas/loadbalancers/${site.id}?cascade=true`);
    await within(5, "a deleted balancer", isWell(page));
  },

  async "tells a tenant what a lost uplink cuts off"(page) {
    const wire = (state) => ["node1", "node2"].forEach((node) => deuteron("lab", "exec", "wire", "ip", "link", "set", `${node}-eth1`, state));
    await asTenant(page, "shop");
    await isWell(page);
    wire("down");
    try {
      await within(5, "a lost uplink", sees(page, "#health .notice", "router edge has no working gateway"));
      await sees(page, "#health .notice", "(203.0.113.80) is cut off");
      assert.doesNotMatch(await page.innerText("#health"), /node|eth1|physnet/);
    } finally {
      wire("up");
    }
    await isWell(page);
  },

  async "follows what only probes find, and reads no flows for it"(page) {
    const mtu = (bytes) => deuteron("lab", "exec", "wire", "ip", "link", "set", "node3-eth0", "mtu", bytes);
    await isWell(page);
    const dumps = [];
    page.on("request", (request) => request.url().endsWith("/doctor") && dumps.push(request));
    mtu("1400");
    try {
      await within(15, "a small MTU", sees(page, "#health .notice", "Only small packets pass between node3"));
      assert.match(await page.textContent(".probed"), /^Paths were probed \d s ago/);
      await page.reload();
      await sees(page, ".examined", "Flows were compared");
      assert.equal(await page.locator("#health .notice", { hasText: "Only small" }).count(), 1);
    } finally {
      mtu("1500");
    }
    await within(15, "a mended MTU", isWell(page));
    assert.equal(dumps.length, 1);
  },

  async "tells a tenant of a silent upstream router, a dead agent and a full conntrack table"(page) {
    const on = (node, command) => deuteron("lab", "exec", node, ...command.split(" "));
    const tells = async (cause, mend, ...problems) => {
      await isWell(page);
      cause();
      try {
        for (const problem of problems) await sees(page, "#health .notice", problem);
        assert.doesNotMatch(await page.innerText("#health"), /node|agent|physnet|web-2/);
      } finally {
        mend();
      }
    };
    await asTenant(page, "shop");
    await tells(
      () => on("wire", "ip link set outside-eth0 nomaster"),
      () => on("wire", "ip link set outside-eth0 master physnet1"),
      "router edge reaches nothing beyond",
      /floating.*reaches nothing beyond/i,
    );
    await tells(
      () => deuteron("lab", "stop", "node3/agent"),
      () => deuteron("lab", "start", "node3/agent"),
      "cannot check port web-3 now",
    );
    const scan = "import socket, sys, time\nfor port in range(1024, 1324): socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', (sys.argv[1], port)); time.sleep(0.002)";
    await tells(
      () => {
        deuteron("lab", "exec", "web-3", "--", "python3", "-c", scan, ports["web-1"].fixed_ips[0].ip_address);
        on("node3", "ovs-appctl dpctl/ct-set-maxconns 50");
      },
      () => on("node3", "ovs-appctl dpctl/ct-set-maxconns 3000000"),
      "New connections of port queue may fail",
    );
    await isWell(page);
  },

  async "claims nothing while the server is frozen"(page) {
    await isWell(page);
    await press(page, "t");
    await trace(page, { from: "web-1", to: "web-2" }, 443);
    await sees(page, ".outcome", "Delivered");
    deuteron("lab", "freeze", "server1");
    let thawed;
    try {
      await within(10, "a freeze", sees(page, "#pulse", "Stale"));
      assert.equal(await page.textContent(".verdict"), "Not known");
      for (const tab of ["#trace-tab", "#health-tab"]) {
        await page.click(tab);
        assert.doesNotMatch(await page.innerText("#app"), /Delivered|No fault known|Nothing\.|active|in sync/);
      }
      assert.equal(await page.locator("#app [data-condition=ok]:visible").count(), 0);
      await shoot(page, "health-stale");
      // The length of the fault: the longer a request had waited, the longer the page once paused after it.
      await setTimeout(5000);
    } finally {
      thawed = promisify(execFile)(process.env.DEUTERON_BIN, ["lab", "start", "server1"]);
    }
    await within(10, "a thaw", sees(page, "#pulse", "Live"));
    await thawed;
    await isWell(page);
  },

  async "tells a tenant whose guests a dead node has taken, and no more"(page) {
    const other = adminOf("other");
    const network = await other.network("theirs", "10.9.0.0/24");
    await other.create("port", { name: "their-guest", network_id: network.id, "binding:host_id": "node3" });
    await asTenant(page, "shop");
    await isWell(page);
    const answers = [];
    page.on("response", (response) => response.url().endsWith("/health") && answers.push(response.text().catch(() => "")));
    deuteron("lab", "kill", "node3");
    await within(5, "a dead node", sees(page, "#health .notice", "web-3"));
    await sees(page, ".verdict", "3 failing");
    const cutOff = ["queue", "runner", "web-3"].map((name) => `The port ${name} is cut off from its network.`);
    assert.deepEqual(await texts(page, "#health .notice strong"), cutOff);
    await shoot(page, "health-tenant");
    assert.doesNotMatch(await page.innerText("#app"), /node|agent|bridge|their/i);
    assert.doesNotMatch((await Promise.all(answers)).join(), /node\d|their/);

    for (const node of ["node1", "node2"]) deuteron("lab", "kill", node);
    await sees(page, "#health .notice", "web-1");
    await sees(page, "#health .notice", "router edge");
  },
});
