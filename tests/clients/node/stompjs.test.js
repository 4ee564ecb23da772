import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { Versions } from "@stomp/stompjs";

import { confirmed, connect, startBroker, subscribe } from "./harness.js";

const destination = "/queue/q";

for (const version of ["1.0", "1.1", "1.2"]) {
  test(`version ${version} sends, receives and acknowledges`, async (t) => {
    const client = await connect(t, await startBroker(t), { stompVersions: new Versions([version]) });
    assert.equal(client.webSocket.protocol, `v${version.replace(".", "")}.stomp`);
    const next = await subscribe(client, destination, { ack: "client" });
    client.publish({ destination, body: "grüße 🌊", headers: { colour: "blue" } });
    const message = await next();
    assert.deepEqual([message.body, message.headers.colour], ["grüße 🌊", "blue"]);
    await confirmed(client, (receipt) => message.ack(receipt));
  });
}

test("binary bodies arrive intact", async (t) => {
  const client = await connect(t, await startBroker(t));
  const next = await subscribe(client, destination);
  for (const binaryBody of [Buffer.from([0, 10, 0]), Buffer.from([0xff, 0, 0xc3]), randomBytes(1 << 20)]) {
    client.publish({ destination, binaryBody });
    assert.ok(binaryBody.equals((await next()).binaryBody));
  }
});

for (const options of [{}, { splitLargeFrames: true }, { forceBinaryWSFrames: true }]) {
  test(`a megabyte of text arrives intact with ${JSON.stringify(options)}`, async (t) => {
    const client = await connect(t, await startBroker(t), options);
    const next = await subscribe(client, destination);
    const body = "aé€".repeat(175_000);
    for (const skipContentLengthHeader of [false, true]) {
      client.publish({ destination, body, skipContentLengthHeader });
      assert.ok((await next()).body === body);
    }
  });
}

test("a message over the limit gets an ERROR that names it", async (t) => {
  const client = await connect(t, await startBroker(t, "max-message-size = '1MiB'"));
  const error = new Promise((resolve) => (client.onStompError = resolve));
  client.publish({ destination, binaryBody: randomBytes(8 << 20) });
  assert.match((await error).headers.message, /max-message-size/);
});

test("a refused message comes again", async (t) => {
  const client = await connect(t, await startBroker(t));
  const next = await subscribe(client, destination, { ack: "client-individual" });
  client.publish({ destination, body: "again" });
  (await next()).nack();
  assert.equal((await next()).headers.redelivered, "true");
});

test("only a committed transaction is delivered", async (t) => {
  const client = await connect(t, await startBroker(t));
  const next = await subscribe(client, destination);
  for (const ending of ["abort", "commit"]) {
    const transaction = client.begin();
    client.publish({ destination, body: ending, headers: { transaction: transaction.id } });
    transaction[ending]();
  }
  assert.equal((await next()).body, "commit");
});

test("heart-beats keep a quiet connection open, and it ends cleanly", async (t) => {
  const client = await connect(t, await startBroker(t), { heartbeatIncoming: 500, heartbeatOutgoing: 500 });
  const socket = client.webSocket;
  const closed = new Promise((resolve) => socket.once("close", resolve));
  // Eight beats outlast the time that either side would wait for a silent peer.
  await new Promise((resolve) => {
    let beats = 0;
    socket.on("message", () => ++beats === 8 && resolve());
  });
  await client.deactivate();
  assert.equal(await closed, 1000);
});

test("a page needs its origin listed", async (t) => {
  const url = await startBroker(t, "allowed-origins = ['http://localhost:5173']");
  await connect(t, url, { origin: "http://localhost:5173" });
  await assert.rejects(connect(t, url, { origin: "http://localhost:3000" }), /403/);
});
