import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";

import { startBroker } from "./broker.js";
import { launch, watch } from "./browser.js";

const PASSWORD = "pässword: ✓";
const hash = execFileSync(process.env.SPILLWAY_BIN, ["user", "hash"], { input: PASSWORD, encoding: "utf8" }).trim();
const configWith = (role) => `queues.q = {}\nusers.ann = { password-hash = '${hash}', roles = ['${role}'] }`;

const browser = await launch();
after(() => browser.close());

test("an admin logs in and acts, becomes a viewer who cannot, and logs out", async (t) => {
  const [broker, page] = [await startBroker(t, configWith("admin")), await browser.newPage()];
  page.setDefaultTimeout(20_000);
  const faults = watch(page, broker.url);
  page.on("response", (response) => response.headers()["www-authenticate"] && faults.push(response.url()));
  const button = (name, scope = page) => scope.getByRole("button", { name, exact: true });
  const see = (text) => page.getByText(text).first().waitFor();
  async function logIn(password) {
    await page.getByLabel("User").fill("ann");
    await page.getByLabel("Password").fill(password);
    await button("Log in").click();
  }

  await page.goto(`${broker.url}#/queues/q`);
  await logIn("wrong");
  await see("The user or password is wrong");
  await logIn(PASSWORD);
  await button("Send").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Body").fill("top secret");
  await dialog.getByRole("button", { name: /^Send/ }).click();
  await button("top secret").waitFor();
  assert.match(await page.locator(".account").innerText(), /ann\s+admin/);
  assert.equal(await page.evaluate("document.cookie"), "");

  await broker.reconfigure(configWith("viewer"));
  await button("Hidden").waitFor();
  assert.deepEqual(await page.locator("main button").allInnerTexts(), ["Filter", "Refresh", "Hidden"]);
  await button("Hidden").click();
  await see("Only an admin sees the body");
  assert.deepEqual(await dialog.getByRole("button").allInnerTexts(), ["Close"]);
  await page.goto(`${broker.url}#/settings/q`);
  assert.ok(await page.getByLabel("max-size-bytes", { exact: true }).isDisabled());

  await button("Log out").click();
  await button("Log in").waitFor();
  assert.deepEqual([await page.context().cookies(), faults], [[], []]);
});
