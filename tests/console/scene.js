// A broker on a bad day, for screenshots.

import { once } from "node:events";
import { createServer } from "node:net";

import { startBroker } from "./broker.js";

const config = (central, standby) => `
  global-max-size = "64MiB"
  [address-settings."orders.#"]
  max-size-bytes = "8MiB"
  retention-time = "1d"
  [address-settings."payments.#"]
  address-full-policy = "BLOCK"
  max-size-messages = 2000
  [address-settings."telemetry.#"]
  address-full-policy = "DROP"
  max-size-bytes = "1MiB"
  [queues."audit.trail"]
  [queues."prices.latest"]
  address = "prices"
  routing-type = "MULTICAST"
  last-value-key = "symbol"
  [bridges.central]
  queue = "outbox.central"
  url = "${central}"
  [bridges.standby]
  queue = "outbox.standby"
  url = "${standby}"`;

const order = (n) =>
  JSON.stringify({
    order: 4_810_000 + n,
    customer: { id: `c-${(n * 7919) % 9973}`, tier: n % 3 ? "standard" : "gold" },
    items: [{ sku: `SKU-${(n * 31) % 997}`, quantity: 1 + (n % 4), price: 19.9 }],
    express: n % 2 === 0,
  });

function publish(client, queue, total, padding = 0) {
  const headers = { destination: `/queue/${queue}`, "content-type": "application/json", region: "eu" };
  for (let n = 1; n < total; n++) client.write("SEND", headers, order(n) + " ".repeat(padding));
  return client.confirmed("SEND", headers, order(total));
}

export async function stage(t) {
  const hangsUp = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(hangsUp, "listening");
  t.after(() => hangsUp.close());
  const central = await startBroker(t);
  const broker = await startBroker(t, config(central.amqpUrl, `amqp://127.0.0.1:${hangsUp.address().port}`));
  await broker.api("PATCH", ["address-settings", "orders.#"], {
    "max-delivery-attempts": 5,
    "redelivery-delay": "30s",
  });

  const names = ["checkout", "fulfilment-1", "billing", "ledger-sync", "mailer", "nightly-import"];
  const [checkout, fulfilment, billing, ledger, mailer, batch] = await Promise.all(names.map(broker.stomp));
  await publish(checkout, "orders.eu", 48_211, 1000);
  const backlogs = { "orders.us": 9120, "payments.refund": 1730, "payments.capture": 2000, "telemetry.edge": 9000 };
  for (const [queue, total] of Object.entries({ ...backlogs, "outbox.central": 840, "outbox.standby": 312 })) {
    await publish(checkout, queue, total);
  }
  await publish(checkout, "invoices", 14);
  const next = await fulfilment.subscribe("/queue/invoices", { ack: "client-individual" });
  for (let n = 0; n < 14; n++) fulfilment.write("NACK", { id: (await next()).headers.ack, requeue: false });
  await fulfilment.subscribe("/queue/orders.eu", { ack: "client", "prefetch-count": 200, selector: "region = 'eu'" });
  await ledger.subscribe("/queue/payments.capture", { ack: "client", "prefetch-count": 10 });
  mailer.write("SUBSCRIBE", { id: 1, destination: "/queue/emails" });
  billing.write("SEND", { destination: "/queue/payments.capture" }, order(1));
  batch.write("BEGIN", { transaction: "t" });
  await batch.confirmed("SEND", { destination: "audit.trail", transaction: "t" }, order(1));

  const traffic = setInterval(() => {
    const swell = 2 + Math.sin(Date.now() / 2500) + Math.random();
    publish(checkout, "emails", Math.round(30 * swell));
    publish(checkout, "orders.us", Math.round(12 * swell), 1000);
  }, 200);
  t.after(() => clearInterval(traffic));
  return broker;
}
