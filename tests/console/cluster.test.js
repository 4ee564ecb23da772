import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { after, test } from "node:test";

import { startBroker } from "./broker.js";
import { launch, watch } from "./browser.js";

const NAMES = ["a", "b", "c"];

const browser = await launch();
after(() => browser.close());

/** Two of the three nodes share a zone. */
async function startCluster(t) {
  const holders = NAMES.map(() => createServer().listen(0, "127.0.0.1"));
  await Promise.all(holders.map((holder) => once(holder, "listening")));
  const nodes = holders.map(
    (holder, index) =>
      `nodes.${NAMES[index]} = { peer = '127.0.0.1:${holder.address().port}', zone = '${index ? "east" : "west"}' }\n`,
  );
  const brokers = [];
  for (const [index, name] of NAMES.entries()) {
    await once(holders[index].close(), "close");
    const config = `[cluster]\nnode = '${name}'\nsecret-file = 'secret'\n${nodes.join("")}`;
    brokers.push(await startBroker(t, config, { secret: "known only to these nodes" }));
  }
  return brokers;
}

test("the cluster page shows roles and warnings, moves the lead, and goes on without a quorum", async (t) => {
  const [brokers, page] = [await startCluster(t), await browser.newPage()];
  page.setDefaultTimeout(20_000);
  const faults = watch(page, brokers[0].url);
  const see = (text) => page.getByText(text).first().waitFor();
  const rowsWith = (text) => page.getByRole("row").filter({ has: page.getByText(text, { exact: true }) });

  await page.goto(brokers[0].url);
  await page.getByRole("link", { name: "Cluster" }).click();
  await see('Losing the zone "east" would lose the quorum');
  const row = rowsWith("Make leader").first();
  const successor = await row.locator("bdi").first().innerText();
  await rowsWith(successor).getByRole("button").click();
  await page.getByRole("button", { name: "Transfer the lead" }).click();
  await rowsWith(successor).getByText("Leader", { exact: true }).waitFor();
  assert.equal((await brokers[0].api("GET", ["cluster"])).leader, successor);

  await Promise.all(brokers.slice(1).map((broker) => broker.kill()));
  await see("The cluster has no quorum");
  await page.reload();
  await see("There is no leader");
  await rowsWith("Unknown").nth(1).waitFor();
  assert.deepEqual([await rowsWith("Make leader").count(), faults], [0, []]);

  const lone = await startBroker(t);
  await page.goto(lone.url);
  await see("Live");
  assert.equal(await page.getByRole("link", { name: "Cluster" }).count(), 0);
});
