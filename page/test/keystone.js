// A server under a real Keystone, whose users are those of scripts/keystone.

import assert from "node:assert/strict";
import { URL, press, sees, shoot, suite, texts } from "./browser.js";
import { client } from "./cloud.js";

const JSON_BODY = { "content-type": "application/json", connection: "close" };

async function keystone(method, path, token, body) {
  const headers = { ...JSON_BODY, ...(token && { "x-auth-token": token, "x-subject-token": token }) };
  const response = await fetch(`${process.env.OS_AUTH_URL}/${path}`, { method, headers, body: JSON.stringify(body) });
  return { status: response.status, issued: response.headers.get("x-subject-token"), ...(await response.json().catch(() => ({}))) };
}

function logIn(name, project) {
  const identity = { methods: ["password"], password: { user: { name, password: `${name}-secret`, domain: { id: "default" } } } };
  return keystone("POST", "auth/tokens", null, { auth: { identity, scope: { project: { name: project, domain: { id: "default" } } } } });
}

async function signIn(page, user, password = `${user}-secret`) {
  await page.fill("#user", user);
  await page.fill("#password", password);
  await press(page, "Enter");
}

async function paste(page, token) {
  await page.click("#by-token summary");
  await page.fill("#token", token);
  await press(page, "Enter");
}

const post = (body, headers = JSON_BODY) => fetch(`${URL}/deuteron/v1/sign-in`, { method: "POST", headers, body: JSON.stringify(body) });
const statusOf = async (token) => (await fetch(`${URL}/v2.0/networks`, { headers: { "x-auth-token": token, connection: "close" } })).status;

const [admin, member, manager] = [await logIn("admin", "admin"), await logIn("member", "demo"), await logIn("manager", "demo")];
const { project: research } = await keystone("POST", "projects", admin.issued, { project: { name: "research", domain_id: "default" } });
await keystone("PUT", `projects/${research.id}/users/${manager.token.user.id}/roles/${member.token.roles.find((it) => it.name === "member").id}`, admin.issued);
await client({ "x-auth-token": member.issued }).network("ours", "10.0.0.0/24");
await client({ "x-auth-token": admin.issued }).create("network", { name: "lent", project_id: research.id, shared: true });

await suite("under a real Keystone", {
  async "a member signs in with a password, and signs out"(page) {
    await signIn(page, "member", "wrong-secret");
    await sees(page, "#refusal", "does not accept");
    await shoot(page, "sign-in");
    await signIn(page, "member");
    await sees(page, "#who", "member · project demo");
    await page.click(".head:has-text('ours')");
    await sees(page, "#outline", "of project demo");
    // Keystone tells this user nothing of the other project.
    await page.click(".head:has-text('lent')");
    await sees(page, "#outline", `of project ${research.id}`);
    const kept = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie, location.href, [...document.querySelectorAll("input")].map((it) => it.value)]));
    assert.doesNotMatch(kept, /member-secret/);

    await page.reload();
    await sees(page, ".head", "ours");
    const token = await page.evaluate(() => sessionStorage.getItem("deuteron-token"));
    assert.equal(await statusOf(token), 200);
    await page.click("#leave");
    await sees(page, "#user");
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
    assert.deepEqual([await statusOf(token), (await keystone("GET", "auth/tokens", token)).status], [401, 401]);
  },

  async "a user of two projects chooses one"(page) {
    await signIn(page, "manager");
    await sees(page, "#refusal", "Choose one");
    assert.deepEqual((await texts(page, "#refusal button")).sort(), ["demo", "research"]);
    await shoot(page, "sign-in-project");
    await page.click("#refusal button:has-text('research')");
    await sees(page, "#who", "manager · project research");
  },

  async "an admin sees every project by name, and a pasted token outlives signing out"(page) {
    await paste(page, admin.issued);
    await sees(page, "#who", "admin · operator");
    await page.click(".head:has-text('lent')");
    await sees(page, "#outline", "of project research");
    await page.fill("#search", "demo network");
    await sees(page, "[role=option]", /ours.*demo/);
    await page.click("#leave");
    await sees(page, "#user");
    assert.equal((await keystone("GET", "auth/tokens", admin.issued)).status, 200);
  },

  // A token expires with the application credential that it was issued for.
  async "an expired token leads to the gate, and back to the same place"(page) {
    await sees(page, "#user");
    const wanted = { name: "brief", expires_at: new Date(Date.now() + 15_000).toISOString() };
    const made = await keystone("POST", `users/${member.token.user.id}/application_credentials`, member.issued, { application_credential: wanted });
    const { id, secret } = made.application_credential;
    const identity = { methods: ["application_credential"], application_credential: { id, secret } };
    await paste(page, (await keystone("POST", "auth/tokens", null, { auth: { identity } })).issued);
    await page.click(".head:has-text('ours')");
    await sees(page, "#refusal", "expired");
    assert.doesNotMatch(await page.content(), /ours</);
    await signIn(page, "member");
    await sees(page, "#outline h3", "ours");
  },

  async "the route takes only a password, and not many wrong ones"(page) {
    const good = { user: "member", password: "member-secret" };
    assert.equal((await post({ ...good, domain: "Default", project: "demo" })).status, 200);
    const refused = [post(good, { "content-type": "text/plain" }), post({ ...good, scope: {} }), post({ ...good, project: "x".repeat(9000) })];
    assert.deepEqual((await Promise.all(refused)).map((it) => it.status), [400, 400, 400]);
    assert.equal((await post({ user: "neutron", password: "neutron-secret" })).status, 401);
    const statuses = [];
    while (statuses.length < 21 && statuses.at(-1) !== 429) statuses.push((await post({ ...good, password: "wrong-secret" })).status);
    assert.deepEqual([...new Set(statuses)], [401, 429]);
    await signIn(page, "member");
    await sees(page, "#refusal", "Too many wrong passwords");
    await paste(page, member.issued);
    await sees(page, ".head", "ours");
  },
});
