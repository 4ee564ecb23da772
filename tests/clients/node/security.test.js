import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import rhea from "rhea";
import WebSocket from "ws";

import { bodies, dial, listen, send } from "./amqp.js";
import { connect, startListeners, subscribe } from "./harness.js";

const folder = mkdtempSync(join(tmpdir(), "spillway-"));
after(() => rmSync(folder, { recursive: true }));
const config = execFileSync(fileURLToPath(new URL("../secure", import.meta.url)), [folder]);
const [ca, cert, key] = ["ca.pem", "ann.pem", "ann.key"].map((name) => readFileSync(join(folder, name)));

test("stompjs logs in over wss, and hears of a wrong password", async (t) => {
  const url = `wss://127.0.0.1:${(await startListeners(t, config)).stomp}/ws`;
  const as = (passcode) => ({
    webSocketFactory: () => new WebSocket(url, ["v12.stomp"], { ca }),
    connectHeaders: { login: "ann", passcode },
  });
  const client = await connect(t, url, as("secret"));
  const next = await subscribe(client, "/queue/open.q");
  client.publish({ destination: "/queue/open.q", body: "hello" });
  assert.equal((await next()).body, "hello");

  const error = await new Promise((onStompError) => connect(t, url, { ...as("wrong"), onStompError }));
  assert.match(error.headers.message, /password is wrong/);
});

const external = rhea.sasl.client_mechanisms();
external.enable_external();
const LOGINS = {
  PLAIN: { username: "ann", password: "secret" },
  EXTERNAL: { cert, key, sasl_mechanisms: external },
};

for (const [mechanism, login] of Object.entries(LOGINS)) {
  test(`rhea logs in over TLS with ${mechanism}`, async (t) => {
    const { amqp } = await startListeners(t, config);
    const connection = await dial(t, amqp, { transport: "tls", servername: "", ca, ...login });
    await send(connection, "open.q", ["hello"]);
    const { take } = await listen(connection, "open.q");
    assert.deepEqual(bodies(await take(1)), ["hello"]);
  });
}
