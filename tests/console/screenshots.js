// Usage: node screenshots.js FOLDER. Pictures every page in both themes and at phone width.

import assert from "node:assert/strict";
import { join } from "node:path";

import { launch, watch } from "./browser.js";
import { stage } from "./scene.js";

async function openDialog(page, name) {
  await page.getByRole("button", { name }).first().click();
  await page.getByRole("dialog").waitFor();
}

/** Each has its route, and may have something to do there first. */
const PICTURES = {
  addresses: ["addresses"],
  address: ["addresses/orders.eu"],
  "address-settings": ["addresses/payments.capture?tab=settings"],
  queues: ["queues"],
  queue: ["queues/DLQ.invoices"],
  message: ["queues/DLQ.invoices", (page) => openDialog(page, /"order"/)],
  move: ["queues/orders.eu", (page) => openDialog(page, "Move all")],
  send: ["queues/orders.us", (page) => openDialog(page, "Send")],
  activity: ["queues/emails?tab=activity"],
  settings: ["settings"],
  editor: ["settings/orders.%23"],
  review: [
    "settings/orders.%23",
    async (page) => {
      await page.getByLabel("address-full-policy").selectOption("DROP");
      await openDialog(page, "Review and save");
    },
  ],
  connections: ["connections"],
  consumers: ["consumers"],
  transactions: ["transactions"],
  bridges: ["bridges"],
  missing: ["queues/nothing"],
  // Late, so that its charts are nearly full.
  overview: [
    "",
    (page) =>
      page
        .getByText(/Last (3[1-9]|[45]\d)s|Last \dm/)
        .first()
        .waitFor({ timeout: 60_000 }),
  ],
  offline: [
    "addresses",
    async (page, broker) => {
      await broker.kill();
      await page.getByText("cannot be reached").waitFor();
    },
  ],
};

const LOOKS = {
  light: ["light", { width: 1360, height: 850 }],
  dark: ["dark", { width: 1360, height: 850 }],
  phone: ["light", { width: 390, height: 850 }],
};

const cleanups = [];
try {
  const broker = await stage({ after: (cleanup) => cleanups.unshift(cleanup) });
  const browser = await launch();
  cleanups.unshift(() => browser.close());
  const page = await browser.newPage();
  const faults = watch(page, broker.url);
  for (const [name, [route, prepare]] of Object.entries(PICTURES)) {
    await page.goto(`${broker.url}#/${route}`);
    await page.locator("main h1:visible, .failure .empty").waitFor();
    await prepare?.(page, broker);
    for (const [look, [colorScheme, viewport]] of Object.entries(LOOKS)) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(viewport);
      await page.screenshot({ path: join(process.argv[2], `${name}-${look}.png`) });
      const overflow = await page.locator("html").evaluate((root) => root.scrollWidth - root.clientWidth);
      if (overflow > 0) faults.push(`${name}-${look} scrolls sideways`);
    }
    await page.keyboard.press("Escape");
    await page.setViewportSize(LOOKS.light[1]);
  }
  assert.deepEqual(faults, []);
} finally {
  for (const cleanup of cleanups) await cleanup();
}
