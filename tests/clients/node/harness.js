// A broker process on free ports, and stompjs clients that end with their test.

import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { Client, Versions } from "@stomp/stompjs";
import WebSocket from "ws";

/** Returns the broker's WebSocket URL for STOMP. */
export async function startBroker(t, config) {
  return `ws://127.0.0.1:${(await startListeners(t, config)).stomp}/ws`;
}

/** Starts a broker, and returns its ports. */
export async function startListeners(t, config = "") {
  const folder = await mkdtemp(join(tmpdir(), "spillway-"));
  const file = join(folder, "spillway.toml");
  await writeFile(file, config);
  const listeners = ["--stomp", "--amqp", "--admin"].flatMap((flag) => [flag, "127.0.0.1:0"]);
  const broker = spawn(process.env.SPILLWAY_BIN, ["serve", "--config", file, ...listeners], { env: {} });
  const exited = once(broker, "exit");
  t.after(async () => {
    broker.kill("SIGKILL");
    await exited;
    await rm(folder, { recursive: true });
  });
  let log = "";
  for await (const line of createInterface(broker.stderr)) {
    log += `${line}\n`;
    if (/\bready\b/.test(line)) {
      const port = (protocol) => Number(log.match(`${protocol} listening on \\S+:(\\d+)`)[1]);
      return { stomp: port("STOMP"), amqp: port("AMQP") };
    }
  }
  throw new Error(`the broker did not start:\n${log}`);
}

/** `origin` is the page that a browser would name. The other options go to stompjs. */
export function connect(t, url, { origin, stompVersions = Versions.default, ...options } = {}) {
  return new Promise((resolve, reject) => {
    const client = new Client({
      webSocketFactory: () => new WebSocket(url, stompVersions.protocolVersions(), { origin }),
      stompVersions,
      reconnectDelay: 0,
      onConnect: () => resolve(client),
      onWebSocketError: (event) => reject(event.error),
      ...options,
    });
    t.after(() => client.deactivate({ force: true }));
    client.activate();
  });
}

/** Calls `act` with a `receipt` header, and waits for that receipt. */
export function confirmed(client, act) {
  const receipt = crypto.randomUUID();
  return new Promise((resolve) => {
    client.watchForReceipt(receipt, resolve);
    act({ receipt });
  });
}

/** Returns a function that waits for the next message. */
export async function subscribe(client, destination, headers = {}) {
  const inbox = new EventEmitter();
  const messages = on(inbox, "message");
  const deliver = (message) => inbox.emit("message", message);
  await confirmed(client, (receipt) => client.subscribe(destination, deliver, { ...headers, ...receipt }));
  return async () => (await messages.next()).value[0];
}
