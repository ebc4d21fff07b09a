// A server under Keystone. The mock knows the tokens PROJECT.ROLE, until they are revoked.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { URL, sees, shoot, suite, texts, trace } from "./browser.js";
import { client } from "./cloud.js";

const revoked = new Set();
const keystone = createServer((request, response) => {
  if (request.method === "POST") return response.writeHead(201, { "x-subject-token": "own" }).end();
  const subject = request.headers["x-subject-token"];
  if (!subject) return response.writeHead(403).end();
  const [id, name] = subject.split(".");
  if (!name || revoked.has(subject)) return response.writeHead(404).end();
  const token = { expires_at: "2999-01-01T00:00:00Z", user: { id }, project: { id }, roles: [{ name }, { name: "reader" }] };
  response.end(JSON.stringify({ token }));
});
await once(keystone.listen(0, "127.0.0.1"), "listening");

const folder = mkdtempSync(join(tmpdir(), "deuteron-"));
const settings = `[DEFAULT]
auth_strategy = keystone
[keystone_authtoken]
auth_url = http://127.0.0.1:${keystone.address().port}
username = neutron
password = secret
project_name = service
token_cache_time = -1
`;
writeFileSync(join(folder, "neutron.conf"), settings);
const flags = ["--config-file", "neutron.conf", "--state-dir", ".", "--openflow-listen", "127.0.0.1:0"];
const words = ["serve", ...flags, "--listen", URL.replace("http://", "")];
const server = spawn(process.env.DEUTERON_BIN, words, { cwd: folder, stdio: "inherit" });

async function signIn(page, token) {
  await sees(page, "#user");
  if (!(await page.isVisible("#token"))) await page.click("#by-token summary");
  await page.fill("#token", token);
  await page.keyboard.press("Enter");
}

try {
  while (!(await fetch(URL).catch(() => assert.equal(server.exitCode, null)))) await setTimeout(50);
  const [admin, blue, red] = ["ops.admin", "blue.member", "red.member"].map((token) => client({ "x-auth-token": token }));
  const outside = await admin.external();
  const ours = await blue.network("ours", "10.0.0.0/24", await blue.router("our-router", outside));
  await blue.create("port", { name: "our-port", network_id: ours.id });
  const secret = await red.network("secret", "10.9.0.0/24", await red.router("secret-router", outside));

  await suite("under Keystone", {
    async "a tenant sees its own records, until its token is revoked"(page) {
      const answers = [];
      page.on("response", (response) => response.ok() && response.url().includes("/v") && answers.push(response.text()));
      await signIn(page, "nonsense");
      await sees(page, "#refusal", "valid token");
      await shoot(page, "sign-in");
      await signIn(page, "blue.member");
      await sees(page, "#who", "project blue");
      await page.click(".chip");
      await sees(page, "#attributes", "mac_address");
      await page.keyboard.press("2");
      assert.deepEqual(await texts(page, "#layout .name"), ["public", "our-router", "ours", "our-port"]);
      assert.equal(await page.locator('#physical:visible, #flows *, [data-stat="Nodes"]').count(), 0);
      await shoot(page, "tenant");
      await page.click("text=Trace from here");
      await trace(page, { to: "198.18.0.1" }, 80);
      await sees(page, ".outcome", "Dropped");
      await page.goto(`${URL}/ui/#panel=details&kind=network&id=${secret.id}`);
      await sees(page, "#attributes", "No network has the id");
      const received = (await Promise.all(answers)).join();
      assert.match(received, /our-port/);
      assert.doesNotMatch(received, /secret|vxlan|physnet1|binding:host_id/);

      page.removeAllListeners("response");
      revoked.add("blue.member");
      await sees(page, "#user");
      assert.doesNotMatch(await page.content(), /our-port/);
    },

    async "an admin sees every project, and signs out"(page) {
      await signIn(page, "ops.admin");
      await sees(page, ".head", "secret");
      await sees(page, "#physical");
      await page.click("#leave");
      await sees(page, "#user");
      assert.equal(await page.evaluate(() => sessionStorage.length), 0);
    },
  });
} finally {
  server.kill();
  keystone.close();
  keystone.closeAllConnections();
  if (server.exitCode === null) await once(server, "exit");
  rmSync(folder, { recursive: true });
}
