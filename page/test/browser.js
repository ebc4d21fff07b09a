// Opens the page in Chromium. A script error, a breach of the page's policy, or a request to another
// host fails the test. PAGE_SHOTS names a folder for screenshots; PAGE_FROM_DISK spares a rebuild.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const URL = process.env.DEUTERON_URL;
const PATIENCE_MS = 90_000;
const SOURCES = fileURLToPath(new globalThis.URL("../src", import.meta.url));

export function launch() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert(executablePath, "chromium is not on PATH; run scripts/install-packages browser, or set CHROMIUM");
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  return chromium.launch({ executablePath, args });
}

export async function open(browser, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 860 }, reducedMotion: "reduce", ...options });
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (line) => /Content Security|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().includes(URL) || faults.push(`a request for ${request.url()}`));
  if (process.env.PAGE_FROM_DISK) {
    await page.route(/\/ui\/(?!kinds\.json$)[^/]*$/, async (route) => {
      const policy = (await fetch(`${URL}/ui/`)).headers.get("content-security-policy");
      const path = join(SOURCES, route.request().url().split("/").pop() || "index.html");
      await route.fulfill({ path, headers: { "content-security-policy": policy } });
    });
  }
  await page.goto(`${URL}/ui`.concat(process.env.PAGE_FROM_DISK ? "/" : ""));
  return { page, faults };
}

// Runs the steps in order, each on a new page of one browser.
export async function suite(name, steps) {
  await test(name, async (context) => {
    const browser = await launch();
    try {
      for (const [title, step] of Object.entries(steps)) {
        await context.test(title, async () => {
          const { page, faults } = await open(browser);
          const shootFailure = async (error) => {
            await shoot(page, `failed-${title.replace(/\W+/g, "-")}`);
            throw error;
          };
          await step(page).catch(shootFailure).finally(() => assert.deepEqual(faults, []));
          await page.unrouteAll({ behavior: "ignoreErrors" });
          await page.close();
        });
      }
    } finally {
      await browser.close();
    }
  });
}

export async function shoot(page, name) {
  for (const colorScheme of process.env.PAGE_SHOTS ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(process.env.PAGE_SHOTS, `${name}-${colorScheme}.png`) });
  }
}

export function sees(page, selector, hasText) {
  return page.locator(selector, { hasText }).first().waitFor();
}

export function texts(page, selector) {
  return page.locator(selector).allTextContents();
}

export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

// Without Keystone, a header says whose request it is.
export async function asTenant(page, project) {
  await page.setExtraHTTPHeaders({ "x-project-id": project });
  await page.reload();
  await sees(page, "#who", `project ${project}`);
  await sees(page, "#pulse", "Live");
}

export async function trace(page, ends, port) {
  for (const [end, text] of Object.entries(ends)) await page.fill(`#${end}`, text);
  await page.selectOption("#protocol", "tcp");
  await page.fill("#port", String(port));
  await page.keyboard.press("Enter");
  await sees(page, "#trace-result :is(.outcome, .complaint)");
}

// Whether the mark at the end of a trace's line stands on this element's edge.
export function endsAt(page, selector) {
  return page.evaluate((selector) => {
    const [mark, box] = ["#route .end", selector].map((it) => document.querySelector(it).getBoundingClientRect());
    return mark.top < box.bottom && box.top < mark.bottom && mark.left < box.right && box.left < mark.right;
  }, selector);
}

export async function exported(page, format) {
  await page.click("#export");
  const [download] = await Promise.all([page.waitForEvent("download"), page.click(`#formats [value=${format}]`)]);
  return readFileSync(await download.path(), "utf8");
}
