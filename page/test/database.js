// The server's database hangs, while another server may go on writing.

import assert from "node:assert/strict";
import { sees, suite } from "./browser.js";

await suite("database", {
  async "is named, and no poll outlasts the heartbeat's patience"(page) {
    const waits = [];
    page.on("requestfinished", (request) => /session|health|topology|switches/.test(request.url()) && waits.push(request.timing().responseEnd));
    await sees(page, "#health .notice", "The database takes no writes");
    assert.equal(await page.textContent("#pulse"), "Live");
    assert(waits.length && Math.max(...waits) < 4000, String(waits));
  },
});
