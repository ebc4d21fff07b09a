// The shop with a balancer, a trunk, a forwarding, a firewall and a VPN: drawings, traces, search and exports.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { URL, asTenant, endsAt, exported, press, sees, shoot, suite, texts, trace } from "./browser.js";
import { adminOf, balance, client, crowd, deuteron, shop } from "./cloud.js";

const { api, ports, outside, edge, groups } = await shop();
const chip = (name) => `.chip[data-id="${ports[name].id}"]`;
const box = ({ id }) => `.box[data-id="${id}"]`;
const address = (port) => port.fixed_ips[0].ip_address;
const traced = (page) => texts(page, "[data-traced] .name");

const store = await balance(api, "store", ports["web-1"], "TCP", 443, [ports["api-1"]]);
const site = await balance(api, "site", ports["web-1"], "HTTP", 443, [ports["web-2"], ports["web-3"]]);
const door = await api.create("floatingip", { floating_network_id: outside.id, floating_ip_address: "203.0.113.81" });
const forwarding = { protocol: "tcp", external_port: 8443, internal_port: 443, internal_port_id: ports["api-2"].id, internal_ip_address: address(ports["api-2"]) };
await api.post(`floatingips/${door.id}/port_forwardings`, "port_forwarding", forwarding);
const child = await api.create("port", { name: "spare-storage", network_id: ports["db-primary"].network_id });
await api.create("trunk", { name: "bundle", port_id: ports.spare.id, sub_ports: [{ port_id: child.id, segmentation_type: "vlan", segmentation_id: 101 }] });
const inner = (await api.send("GET", `ports?network_id=${ports.runner.network_id}`)).ports;
const [routerPort, dhcpPort] = ["network:router", "network:dhcp"].map((owner) => inner.find((it) => it.device_owner.startsWith(owner)));
await api.post("fwaas/firewall_groups", "firewall_group", { name: "wall", ports: [routerPort.id] });
const vpn = await api.post("vpn/vpnservices", "vpnservice", { name: "to-office", router_id: edge.id, subnet_id: ports.queue.fixed_ips[0].subnet_id });
const office = await api.post("vpn/ipsec-site-connections", "ipsec_site_connection", {
  name: "office",
  vpnservice_id: vpn.id,
  ikepolicy_id: (await api.post("vpn/ikepolicies", "ikepolicy", {})).id,
  ipsecpolicy_id: (await api.post("vpn/ipsecpolicies", "ipsecpolicy", {})).id,
  peer_address: "203.0.113.1",
  peer_id: "203.0.113.1",
  peer_cidrs: ["172.16.0.0/24"],
  psk: "swordfish",
});

// Of its three addresses, only the first may reach the database.
const subnet = { network_id: ports["web-1"].network_id, cidr: "2001:db8:1::/64", ip_version: 6 };
const fixed_ips = [{ ip_address: "10.0.1.50" }, { ip_address: "10.0.1.51" }, { ip_address: "2001:db8:1::50" }];
await api.create("subnet", subnet);
const twin = await api.create("port", { name: "twin", network_id: subnet.network_id, fixed_ips, security_groups: [groups.web.id] });
await api.create("security_group_rule", { security_group_id: groups.db.id, direction: "ingress", protocol: "tcp", port_range_min: 22, port_range_max: 22, remote_ip_prefix: "10.0.1.50/32" });
for (const last of [50, 51]) {
  await api.create("floatingip", { floating_network_id: outside.id, port_id: twin.id, fixed_ip_address: `10.0.1.${last}`, floating_ip_address: `203.0.113.${last}` });
}
deuteron("lab", "boot", "twin", "--node", "node2", "--port", twin.id);

await suite("a cloud with services", {
  async "is drawn whole, for a tenant too"(page) {
    for (const isTenant of [false, true]) {
      if (isTenant) await asTenant(page, "shop");
      await sees(page, "#health .notice", /VPN connection|office/);
      assert.deepEqual(await texts(page, ".head .name"), ["builds", "frontend", "services", "storage"]);
      assert.deepEqual(await texts(page, ".hubs .service .name"), ["wall", "203.0.113.81", "TCP 8443 → api-2:443", "to-office", "office"]);
      const balancers = ["site", "HTTP 443", "site-pool", "web-2:443", "web-3:443", "store", "TCP 443", "store-pool", "api-1:443"];
      assert.deepEqual(await texts(page, ".card .service .name"), ["bundle", "VLAN 101 · spare-storage", ...balancers]);
      assert.match(await page.textContent('[data-stat="Ports"]'), /of 12 active/);
      await page.click(".pill:has-text('api-1:443')");
      await sees(page, "#attributes", "protocol_port");
      await page.click(".pill:has-text('8443')");
      await sees(page, "#attributes", "external_port");
      await page.click("#health-tab");
      await shoot(page, isTenant ? "services-tenant" : "services");
    }
    const logical = JSON.parse(deuteron("topology", "export", "--view", "logical"));
    for (const kind of ["loadbalancer", "listener", "pool", "member", "trunk", "port_forwarding", "firewall_group", "vpnservice", "ipsec_site_connection"]) {
      const { id } = logical.vertices.find((it) => it.kind === kind);
      assert(logical.edges.some((it) => it.from === id || it.to === id), kind);
    }
  },

  async "traces the address that was typed, and shows every address"(page) {
    const take = async (end, text) => {
      await page.fill(`#${end}`, text);
      await page.click(`#${end}-offers [role=option]:has-text("twin")`);
    };
    await sees(page, `.chip[data-id="${twin.id}"]`, /10\.0\.1\.50.*10\.0\.1\.51.*2001:db8:1::50/);
    assert.deepEqual((await texts(page, `.chip[data-id="${twin.id}"] .floating`)).sort(), ["203.0.113.50", "203.0.113.51"]);
    await press(page, "t");
    await take("from", "10.0.1.50");
    await trace(page, { to: "db-primary" }, 22);
    await sees(page, ".outcome", "Delivered");
    await take("from", "10.0.1.51");
    await trace(page, {}, 22);
    await sees(page, ".notice:has(.outcome)", /Dropped.*10\.0\.1\.51/);
    await page.reload();
    await sees(page, ".notice:has(.outcome)", /Dropped.*10\.0\.1\.51/);
    await take("from", "2001:DB8:1:0::50");
    await trace(page, {}, 22);
    await sees(page, "#trace-result .complaint", "same IP version");
    await take("to", "10.0.1.51");
    await trace(page, { from: "web-1" }, 443);
    await sees(page, ".steps [data-step=deliver]", "10.0.1.51:443");

    await page.fill("#search", "203.0.113.51");
    await press(page, "Enter");
    await sees(page, "#outline h3", "203.0.113.51");
    assert.equal(await page.textContent(`#outline .row[data-id="${twin.id}"] .hint`), "10.0.1.51");
  },

  async "draws a trace where its words and its headline end"(page) {
    await sees(page, ".service");
    await press(page, "t");
    await trace(page, { from: "web-1", to: store.vip_address }, 443);
    await sees(page, ".outcome", "Delivered");
    await sees(page, ".steps [data-step=deliver]", "api-1");
    assert(await endsAt(page, chip("api-1")));
    assert((await traced(page)).includes("store"));
    await shoot(page, "trace-balancer");

    await trace(page, { from: "198.18.0.1", to: "203.0.113.81" }, 8443);
    await sees(page, ".steps [data-step=deliver]", "api-2");
    assert(await endsAt(page, chip("api-2")));
    assert((await traced(page)).includes("TCP 8443 → api-2:443"));
    await shoot(page, "trace-forwarding");

    for (const isTenant of [false, true]) {
      if (isTenant) await asTenant(page, "shop");
      await trace(page, { from: "web-1", to: site.vip_address }, 443);
      await sees(page, ".summary", "HAProxy");
      assert.equal(await page.textContent(".outcome"), "Outcome unknown");
      assert.equal(await page.getAttribute("#board", "data-verdict"), "warn");
      assert(await endsAt(page, box(site)));
      await trace(page, { from: "queue", to: "172.16.0.9" }, 80);
      assert.match(await page.textContent(".notice:has(.outcome)"), /^Dropped.*office is down/);
      assert(await endsAt(page, `.pill[data-id="${office.id}"]`));
      await shoot(page, "trace-vpn");
    }

    await trace(page, { from: "web-1", to: "198.18.0.1" }, 443);
    assert.equal(await page.textContent(".outcome"), "Outcome unknown");
    assert(await endsAt(page, ".backbone"));

    await api.send("PUT", `ports/${ports["api-1"].id}`, { port: { security_groups: [groups.db.id] } });
    await trace(page, { from: "web-1", to: store.vip_address }, 443);
    await sees(page, ".notice:has(.outcome)", /Dropped.*api-1/);
    assert(await endsAt(page, chip("api-1")));
    await api.send("PUT", `ports/${ports["api-1"].id}`, { port: { security_groups: [groups.web.id] } });
  },

  async "dates a trace, keeps it in the address, and says when the cloud has changed"(page) {
    const enable = (admin_state_up) => api.send("PUT", `ports/${ports["web-2"].id}`, { port: { admin_state_up } });
    await asTenant(page, "shop");
    await press(page, "t");
    await trace(page, { from: "web-1", to: "web-2" }, 443);
    await sees(page, ".notice:has(.outcome)", /Delivered.*at \d\d:\d\d:\d\d/);
    await page.reload();
    await sees(page, ".outcome", "Delivered");
    assert.equal(await page.inputValue("#to"), "web-2");

    await adminOf("other").create("network", {});
    for (let look = 0; look < 2; look += 1) await page.waitForResponse(/revision/);
    assert.equal(await page.textContent(".outcome"), "Delivered");
    // A rule is in no drawing.
    await api.create("security_group_rule", { security_group_id: groups.db.id, direction: "ingress", protocol: "udp" });
    await sees(page, ".notice:has(.outcome)", "The cloud has changed since");
    await page.click("text=Trace again");
    await sees(page, ".outcome", "Delivered");

    await enable(false);
    await sees(page, ".outcome", "Out of date");
    assert.doesNotMatch(await page.textContent("#trace"), /Delivered/);
    assert.equal(await page.getAttribute("#board", "data-verdict"), "idle");
    await shoot(page, "trace-old");
    await page.click("text=Trace again");
    await sees(page, "#trace-result .steps", "disabled");
    await enable(true);
    await page.click("#clear");
    assert.doesNotMatch(page.url(), /from=/);
    await page.goBack();
    await sees(page, ".outcome");
  },

  async "finds every record, however its address is spelled"(page) {
    const [mac, plain] = [routerPort.mac_address, routerPort.mac_address.replaceAll(":", "")];
    const macs = [mac, mac.toUpperCase().replaceAll(":", "-"), plain, plain.match(/..../g).join(".")];
    const wanted = [
      ["security group db", "stateful", groups.db.id],
      ["store", "vip_address", store.id],
      ["site-pool", "lb_algorithm", site.pool.id],
      [address(dhcpPort), "network:dhcp", dhcpPort.id],
      ...macs.map((text) => [text, "network:router", routerPort.id]),
      ...["10.0.2.0/24", "10.0.2/24", "10.0.2.0/255.255.255.0", "10.0.2.77/24"].map((text) => [text, "10.0.2.0/24", ports.queue.fixed_ips[0].subnet_id]),
      ["2001:0DB8:0001:0000:0000:0000:0000:0000/64", "2001:db8:1::/64", twin.fixed_ips.at(-1).subnet_id],
    ];
    await adminOf("other").create("security_group", { name: "hidden" });
    await asTenant(page, "shop");
    for (const [text, attribute, id] of wanted) {
      await page.fill("#search", text);
      await page.locator("#search-offers:has([role=option]):not(:has-text('Searching'))").waitFor();
      await press(page, "Enter");
      await sees(page, `#attributes:has-text("${id}")`, attribute);
      assert.match(page.url(), new RegExp(id), text);
    }
    await page.fill("#search", "hidden");
    await sees(page, "#search-offers", "Nothing has that name");
  },

  async "works by keyboard"(page) {
    const downloads = [];
    const hasFocus = () => page.evaluate(() => document.activeElement !== document.body && document.activeElement.checkVisibility());
    page.on("download", (download) => downloads.push(download.suggestedFilename()));
    await asTenant(page, "shop");
    await page.goto(`${URL}/ui/#view=physical&scope=${ports.queue.id}`);
    await sees(page, ".chip");
    await page.focus("#export");
    await press(page, "ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown");
    assert.equal(await page.textContent(":focus"), "Mermaid");
    await Promise.all([page.waitForEvent("download"), press(page, "Enter")]);
    await page.locator("#export:focus").waitFor();
    assert.deepEqual(downloads, ["logical.mmd"]);

    const enter = async (selector, then) => {
      await page.locator(selector).first().focus();
      await press(page, "Enter");
      await sees(page, then);
      assert(await hasFocus(), `the focus is lost after Enter on ${selector}`);
    };
    await enter("#health .notice button", "#outline h3");
    await enter(chip("web-1"), "#outline h3:has-text('web-1')");
    await enter("#attributes button", "#outline h3 bdi:text-is('web')");
    await enter(chip("web-1"), "#outline h3:has-text('web-1')");
    await enter("#outline .row:has-text('frontend')", "#outline h3:has-text('frontend')");
    await press(page, "t");
    await trace(page, { from: "web-1", to: "web-3" }, 443);
    await enter("button.told", "#outline h3:has-text('web-1')");
    await press(page, "t");
    await enter("#clear", "#question:has(#clear[hidden])");
  },

  async "works on a phone"(page) {
    const isInSight = (selector) =>
      page.locator(selector).evaluate((it) => {
        const { x, y, width, height } = it.getBoundingClientRect();
        return it.contains(document.elementFromPoint(x + width / 2, y + height / 2));
      });
    await page.setViewportSize({ width: 390, height: 800 });
    await sees(page, ".service");
    await shoot(page, "phone");
    await page.click(chip("queue"));
    await sees(page, "#attributes", "mac_address");
    for (const selector of ["#outline h3", chip("queue"), "#search", "#export"]) assert(await isInSight(selector), selector);
    assert(await page.evaluate(() => [...document.querySelectorAll("#canvas, html")].every((it) => it.scrollWidth <= it.clientWidth)));
    await shoot(page, "phone-details");
    await page.click("text=Trace from here");
    await trace(page, { to: "api-1" }, 443);
    assert(await isInSight(".outcome"));
    await shoot(page, "phone-trace");
  },

  async "exports what is on screen"(page) {
    const onScreen = async () => [...new Set(await page.locator("#layout [data-id]").evaluateAll((all) => all.map((it) => it.dataset.id)))].sort();
    const inFile = ({ vertices }) => vertices.filter((it) => it.kind !== "subnet" && !(it.kind === "floatingip" && it.id !== door.id)).map((it) => it.id).sort();
    await sees(page, ".service");
    await press(page, "t");
    await trace(page, { from: "web-1", to: "db-primary" }, 23);
    const file = JSON.parse(await exported(page, "json"));
    assert.deepEqual(inFile(file), await onScreen());
    const legs = file.edges.filter((it) => it.kind === "trace");
    assert.deepEqual([legs[0].from, legs.at(-1).to], [ports["web-1"].id, ports["db-primary"].id]);
    for (const [format, leg] of [["svg", 'stroke-width="4"'], ["dot", "penwidth=3"], ["graphml", ">trace<"], ["mermaid", "==>"]]) {
      const text = await exported(page, format);
      assert(text.includes(leg) && /Dropped.*security group db/.test(text), text);
      if (format === "dot") execFileSync("dot", ["-Tplain"], { input: text });
      if (["svg", "graphml"].includes(format)) execFileSync("xmllint", ["--nonet", "--noout", "-"], { input: text });
    }
    await page.click("#clear");

    // A guest of another project on a shared network brings in more than its tile shows.
    await crowd(outside, ["a", "b", "c", "d", "e", "f", "g"], [1, 1, 1, 1]);
    await client().send("PUT", `networks/${ports["web-1"].network_id}`, { network: { shared: true } });
    await adminOf("a").create("port", { name: "visitor", network_id: ports["web-1"].network_id });
    await sees(page, ".tile:has(.name:text-is('a'))", "5 ports");
    const projects = JSON.parse(await exported(page, "json")).vertices.filter((it) => it.kind === "project");
    assert.deepEqual(projects.map((it) => it.name), await texts(page, ".tile .name"));
    await page.click(".tile:has(.name:text-is('a'))");
    await sees(page, ".chip", "visitor");
    assert.deepEqual(inFile(JSON.parse(await exported(page, "json"))), await onScreen());
  },
});
