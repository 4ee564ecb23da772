import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import rhea from "rhea";
import frames from "rhea/lib/frames.js";

import { bodies, dial, event, listen, numbered, send } from "./amqp.js";
import { startListeners } from "./harness.js";

const SESSION_WINDOW = 2048;
const LOGINS = { PLAIN: { username: "user", password: "secret" }, ANONYMOUS: { username: "user" }, "no SASL": {} };

const start = async (t, config) => (await startListeners(t, config)).amqp;

for (const webSocket of [false, true]) {
  const over = webSocket ? "over WebSocket" : "over TCP";

  for (const [name, login] of Object.entries(LOGINS)) {
    test(`${name} ${over} sends, receives and closes`, async (t) => {
      const connection = await dial(t, await start(t), { webSocket, ...login });
      assert.equal(connection.sasl_transport?.mechanism_name ?? "no SASL", name);
      await send(connection, "q", ["grüße 🌊"]);
      assert.deepEqual(bodies(await (await listen(connection, "q")).take(1)), ["grüße 🌊"]);
      connection.close();
      assert.equal((await event(connection, "connection_close")).error, undefined);
    });
  }

  test(`hundreds of concurrent connects ${over} all complete`, async (t) => {
    const [port, logins] = [await start(t), Object.values(LOGINS)];
    const visit = async (body, index) => send(await dial(t, port, { webSocket, ...logins[index % 3] }), "q", [body]);
    await Promise.all(numbered(300).map(visit));
    const { take } = await listen(await dial(t, port), "q");
    assert.deepEqual(new Set(bodies(await take(300))), new Set(numbered(300)));
  });

  // In the smallest frames, one message is several times the session window.
  for (const max_frame_size of [512, undefined]) {
    test(`megabytes arrive intact ${over} with max-frame-size ${max_frame_size ?? "unset"}`, async (t) => {
      const connection = await dial(t, await start(t), { webSocket, max_frame_size });
      const content = randomBytes(4 << 20);
      await send(connection, "q", [rhea.message.data_section(content), "small"]);
      const [large, small] = bodies(await (await listen(connection, "q")).take(2));
      assert.ok(content.equals(large.content));
      assert.equal(small, "small");
    });
  }

  test(`heart-beats keep a quiet connection ${over} open`, async (t) => {
    const port = await start(t, "limits.amqp-idle-timeout = '1s'");
    const connection = await dial(t, port, { webSocket, idle_time_out: 500 });
    assert.equal(connection.idle_time_out, 500);
    // This one stops beating, so its end shows that the time-out has passed for both.
    const hung = await dial(t, port, { idle_time_out: 60_000 });
    hung.socket.cork();
    assert.equal((await event(hung, "connection_close")).error.condition, "amqp:resource-limit-exceeded");
    await send(connection, "q", ["alive"]);
    assert.ok(connection.is_open());
  });
}

for (const snd_settle_mode of [0, 1]) {
  test(`several session windows of ${snd_settle_mode ? "presettled" : "unsettled"} messages keep their order`, async (t) => {
    const connection = await dial(t, await start(t));
    const sent = numbered(3 * SESSION_WINDOW);
    await send(connection, "q", sent);
    const { take } = await listen(connection, "q", { snd_settle_mode, credit_window: 10_000 });
    const received = await take(sent.length);
    assert.deepEqual(bodies(received), sent);
    assert.ok(received.every(({ delivery }) => delivery.remote_settled === Boolean(snd_settle_mode)));
  });
}

test("a full session window holds deliveries back in spite of credit", async (t) => {
  const connection = await dial(t, await start(t));
  await send(connection, "q", numbered(SESSION_WINDOW + 100));
  const { receiver, take } = await listen(connection, "q", { autoaccept: false, credit_window: 10_000 });
  const held = await take(SESSION_WINDOW);
  await send(connection, "other", ["a round trip"]);
  assert.equal(receiver.delivery_count, SESSION_WINDOW);
  held.forEach(({ delivery }) => delivery.accept());
  assert.deepEqual(bodies(await take(100)), numbered(SESSION_WINDOW + 100).slice(SESSION_WINDOW));
});

test("a thousand drains are all answered while messages flow", async (t) => {
  const port = await start(t);
  const { receiver, take } = await listen(await dial(t, port), "q", { credit_window: 0 });
  const producer = (await dial(t, port)).open_sender("q");
  await event(producer, "sendable");
  for (const body of numbered(1000)) {
    producer.send({ body });
    // Always more credit than there are messages, so that each drain has some to give back.
    receiver.add_credit(1001);
    receiver.drain_credit();
    await event(receiver, "receiver_drained");
    assert.equal(receiver.credit, 0);
  }
  receiver.drain = false;
  receiver.add_credit(1000);
  assert.deepEqual(bodies(await take(1000)), numbered(1000));
});

test("a flow that asks for an echo gets one", async (t) => {
  const connection = await dial(t, await start(t));
  const { receiver, take } = await listen(connection, "q", { credit_window: 0 });
  // rhea has no call for an echo, so this is its own encoder's frame. It also grants the credit.
  const windows = { next_incoming_id: 0, incoming_window: 10, next_outgoing_id: 0, outgoing_window: 10 };
  receiver.credit = 1;
  receiver.session.output(frames.flow({ ...windows, handle: 0, delivery_count: 0, link_credit: 1, echo: true }));
  await event(receiver, "receiver_flow");
  await send(connection, "q", ["after"]);
  assert.deepEqual(bodies(await take(1)), ["after"]);
});

test("each outcome has its effect when the receiver settles second", async (t) => {
  const connection = await dial(t, await start(t));
  await send(connection, "q", ["outcomes"]);
  const { receiver, take } = await listen(connection, "q", { autoaccept: false, rcv_settle_mode: 1 });
  const counts = [];
  for (const [outcome, fields] of [
    ["release"],
    ["modified", { delivery_failed: true }],
    ["modified", {}],
    ["reject"],
  ]) {
    const [{ message, delivery }] = await take(1);
    counts.push(message.delivery_count ?? 0);
    delivery[outcome](fields);
    await event(receiver, "settled");
  }
  assert.deepEqual(counts, [0, 0, 1, 1]);
  assert.deepEqual(bodies(await (await listen(connection, "DLQ.q")).take(1)), ["outcomes"]);
});

test("a request through the anonymous relay is answered at a dynamic source", async (t) => {
  const port = await start(t);
  const [client, server] = [await dial(t, port), await dial(t, port)];
  const replies = await listen(client, { dynamic: true });
  const requests = await listen(server, { address: "q", filter: rhea.filter.selector("kind = 'ping'") });
  for (const kind of ["other", "ping"]) {
    client.send({ to: "q", reply_to: replies.receiver.source.address, application_properties: { kind }, body: kind });
  }
  const [{ message }] = await requests.take(1);
  server.send({ to: message.reply_to, body: `${message.body} pong` });
  assert.deepEqual(bodies(await replies.take(1)), ["ping pong"]);
});

test("a refusal says what it is and whether to try again", async (t) => {
  const config = "[address-settings.full]\naddress-full-policy = 'FAIL'\nmax-size-messages = 1";
  const connection = await dial(t, await start(t, config));
  await assert.rejects(send(connection, "full", numbered(2)), {
    condition: "amqp:resource-limit-exceeded",
    info: { "error-code": "address-full", retriable: true },
  });
  const receiver = connection.open_receiver({ source: { address: "q", filter: rhea.filter.selector("kind =") } });
  await event(receiver, "receiver_error");
  assert.deepEqual(receiver.error.info, { "error-code": "invalid-selector", retriable: false });
});

test("a page needs its origin listed to speak AMQP", async (t) => {
  const port = await start(t, "allowed-origins = ['http://localhost:5173']");
  await dial(t, port, { webSocket: true, origin: "http://localhost:5173" });
  await assert.rejects(dial(t, port, { webSocket: true, origin: "http://localhost:3000" }), { message: /403/ });
});
