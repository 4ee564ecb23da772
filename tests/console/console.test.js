import assert from "node:assert/strict";
import { after, describe, test } from "node:test";

import { startBroker } from "./broker.js";
import { launch, watch } from "./browser.js";

const browser = await launch();
after(() => browser.close());

/** Runs `body` with a broker and a page of its own, and fails if the page misbehaves meanwhile. */
function scenario(title, config, body) {
  test(title, async (t) => {
    const page = await browser.newPage();
    t.after(() => page.close());
    page.setDefaultTimeout(20_000);
    const broker = await startBroker(t, config);
    const faults = watch(page, broker.url);
    const dialog = page.getByRole("dialog");
    await body({
      broker,
      page,
      dialog,
      open: (route) => page.goto(`${broker.url}#/${route}`),
      press: (name, scope = page) => scope.getByRole("button", { name, exact: true }).click(),
      follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
      see: (text, scope = page) => scope.getByText(text).first().waitFor(),
      row: (hasText) => page.locator("tbody tr").filter({ hasText }),
      async confirm(name) {
        await dialog.getByRole("button", { name, exact: true }).click();
        await dialog.waitFor({ state: "detached" });
      },
    });
    assert.deepEqual(faults, []);
  });
}

const SMALL_ORDERS = `
  [address-settings."orders.#"]
  max-size-bytes = "16KiB"
  [address-settings."orders.audit"]
  address-full-policy = "PAGE"
  [queues."orders.audit"]
  [queues.other]`;

const MANY_QUEUES = Array.from({ length: 60 }, (_, n) => `[queues.q${String(n).padStart(2, "0")}]`).join("\n");

// Much of a scenario is waiting for the next refresh.
describe("the console", { concurrency: 3 }, () => {
  scenario(
    "an address starts paging, and blocks its producers once its policy is changed",
    SMALL_ORDERS,
    async (ui) => {
      const { broker, page, dialog, open, press, follow, see, row, confirm } = ui;
      await open("");
      await see("No alarms");
      const producer = await broker.stomp("checkout");
      const send = () => producer.confirmed("SEND", { destination: "/queue/orders.eu" }, "x".repeat(4096));
      await Promise.all(Array.from({ length: 100 }, send));
      const alarms = page.getByRole("region", { name: "Alarms" });
      await see(/^Paging$/, alarms);
      assert.match(await alarms.innerText(), /orders\.eu.*max-size-bytes = 16 KiB.*since \d\d:\d\d/is);

      await open("settings/orders.%23?address=orders.eu");
      await see("Affects 2 addresses");
      assert.match(
        await page.locator(".setting", { hasText: "max-size-bytes" }).innerText(),
        /16 KiB\s+File\s+orders\.#/,
      );
      await page.getByLabel("address-full-policy").selectOption("BLOCK");
      await press("Review and save");
      await see("keeps address-full-policy from orders.audit", dialog);
      assert.equal((await broker.api("GET", ["addresses", "orders.eu"])).policy, "PAGE");
      await confirm("Apply to 2 addresses");

      const held = send();
      await follow("Connections 1");
      await see("Blocked", row("checkout"));
      await follow("orders.eu");
      await see(/^Blocking$/, alarms);

      await open("settings/orders.%23");
      await press("Remove overrides");
      await confirm("Apply to 2 addresses");
      await held;
    },
  );

  scenario("a bad setting is refused by name, and what was typed stays", "", async (ui) => {
    const { broker, page, dialog, open, press, see, confirm } = ui;
    await open("settings/%23");
    const field = page.getByLabel("max-size-bytes");
    await field.fill("plenty");
    await field.press("Enter");
    await press("Apply", dialog);
    await see(/max-size-bytes: expected/, dialog);
    await page.keyboard.press("Escape");
    assert.deepEqual([await field.inputValue(), await field.getAttribute("aria-invalid")], ["plenty", "true"]);
    await field.fill("64 MiB");
    await field.press("Enter");
    await confirm("Apply");
    assert.deepEqual(await broker.api("GET", ["address-settings", "#"]), { "max-size-bytes": 64 << 20 });
    assert.equal(await page.getByRole("heading", { name: "Other" }).count(), 0, "a setting lacks its description");
  });

  scenario("a dead letter is read and retried", "", async ({ broker, dialog, open, press, see, confirm }) => {
    const body = '{"id":12345678901234567890}';
    await broker.send("jobs", body);
    const worker = await broker.stomp("worker");
    const next = await worker.subscribe("/queue/jobs", { ack: "client-individual" });
    await worker.confirmed("NACK", { id: (await next()).headers.ack, requeue: false });

    await open("queues/DLQ.jobs");
    await press(body);
    await see('"id": 12345678901234567890', dialog);
    await press("Hex", dialog);
    await see("7b 22 69 64 22", dialog);
    await press("Retry", dialog);
    await confirm("Retry 1 message");
    await see("The queue is empty");
    assert.equal((await next()).body, body);
  });

  scenario(
    "move, purge and rewind touch what was confirmed",
    "[address-settings.work]\nretention-time = '1h'",
    async (ui) => {
      const { broker, page, open, press, see, confirm } = ui;
      for (let n = 0; n < 6; n++) await broker.send("work", `job ${n}`, { colour: n < 2 ? "red" : "blue" });
      await open("queues/work");
      const selector = page.getByLabel("Selector");
      await selector.fill("colour =");
      await selector.press("Enter");
      await see("The messages cannot be shown");
      await selector.fill("colour = 'red'");
      await selector.press("Enter");
      await press("Move matching");
      await page.getByLabel("Target").fill("parked");
      await confirm("Move 2 messages");
      assert.equal(await broker.depth("parked"), 2);

      await press("Show all");
      await page.getByLabel("Choose message").first().check();
      await press("Purge 1 chosen");
      await confirm("Purge 1 message");
      await press("Purge all");
      await see("Purge 3 messages");
      await broker.send("work", "came after the question");
      await confirm("Purge 3 messages");
      await see("came after the question");

      await press("Rewind");
      await confirm("Put back up to 7 messages");
      await see("job 0");
    },
  );

  scenario("hostile names stay text, and work everywhere", "", async (ui) => {
    const { broker, page, dialog, open, press, follow, see, confirm } = ui;
    const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>`;
    const name = `a/b #1?x=%2F&"q" 'r' ${markup} 注文 طلبات`;
    await broker.api("PUT", ["queues", name]);
    await broker.api("PUT", ["address-settings", name], { "dead-letter-address": markup });
    const isText = async () => assert.equal(await page.locator("main img, main script, dialog img").count(), 0);

    await open("queues");
    await page.getByRole("searchbox").fill("#1?x=%2F&");
    await page.waitForURL(/search=/);
    await follow(name);
    await press("Send");
    assert.equal(await page.locator("h1").textContent(), name);
    await page.getByLabel("Body").fill(markup);
    await page.getByLabel("Headers").fill(`${markup}: ${markup}`);
    await confirm("Send");
    await press(markup);
    assert.equal(await dialog.locator("pre").textContent(), markup);
    await isText();
    await page.keyboard.press("Escape");

    await (await broker.stomp(markup)).subscribe(name, { ack: "client" });
    await broker.api("POST", ["addresses", name, "block"]);
    const encoded = encodeURIComponent(name);
    const routes = [
      "",
      "addresses",
      "connections",
      "consumers",
      "settings",
      `settings/${encoded}`,
      `addresses/${encoded}`,
    ];
    for (const route of routes) {
      await open(route);
      await see(markup, page.getByRole("main"));
      await isText();
    }
    await press("Unblock");
    await press("Delete");
    await confirm("Delete with 1 message");
    await see("No addresses yet");
  });

  scenario("search, order and page are in the URL, and rows update in place", MANY_QUEUES, async (ui) => {
    const { broker, page, open, press, see, row } = ui;
    await broker.send("q57", "one");
    await open("queues");
    await press("Next");
    await page.reload();
    await see("51–60 of 60");
    await press("Messages");
    await see("1–50 of 60");
    await page.keyboard.press("/");
    await page.keyboard.type("q5");
    await see("1–10 of 10");
    await page.reload();
    assert.match(await row("q").first().innerText(), /^q57/);

    const link = await row("q53").getByRole("link").first().elementHandle();
    await link.focus();
    await Promise.all([broker.send("q53", "one"), broker.send("q53", "two")]);
    await see("q53", row("q").first());
    assert.ok(await link.evaluate((element) => element.matches(":focus")));
  });

  scenario("a queue is created and paused, and a stuck transaction rolled back", "", async (ui) => {
    const { broker, page, open, press, see, confirm } = ui;
    await open("queues");
    await press("New queue");
    await page.getByLabel("Name").fill("work");
    await confirm("Create queue");
    await press("Pause");
    await see("Paused delivery");
    assert.ok((await broker.api("GET", ["queues", "work"])).paused);

    const client = await broker.stomp("batch");
    client.write("BEGIN", { transaction: "t" });
    await client.confirmed("SEND", { destination: "work", transaction: "t" }, "never committed");
    await open("transactions");
    await press("Roll back");
    await see("This discards 1 send");
    await confirm("Roll back transaction");
    await client.closed;
    await see("No open transactions");
  });

  scenario("an outage is explained, and the page goes on after it", "[queues.work]", async (ui) => {
    const { broker, page, open, follow, see } = ui;
    await open("queues/missing");
    await see("Not found");
    await follow("Back to the list");
    await see("work", page.getByRole("table"));
    await broker.kill();
    await open("queues?sort=name");
    await see("The broker cannot be reached");
    await see("work", page.getByRole("table"));

    // A real recovery of so little is over before a page could see it.
    await page.route("**/api/**", (route) => route.fulfill({ status: 503, json: { code: "recovering", detail: "" } }));
    await open("addresses");
    await see("The broker is recovering");
    await broker.restart();
    await page.unrouteAll();
    await see("work", page.getByRole("table"));
  });
});
