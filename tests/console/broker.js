// A broker process on free ports, with its REST API and plain STOMP clients.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

async function serve(file, adminPort) {
  const listeners = ["--stomp", "127.0.0.1:0", "--amqp", "127.0.0.1:0", "--admin", `127.0.0.1:${adminPort}`];
  const child = spawn(process.env.SPILLWAY_BIN, ["serve", "--config", file, ...listeners], { env: {} });
  const exited = once(child, "exit");
  let log = "";
  for await (const line of createInterface(child.stderr)) {
    log += `${line}\n`;
    if (/\bready\b/.test(line)) break;
  }
  assert.match(log, /\bready\b/);
  // A full pipe would stall the broker at its next log line.
  child.stderr.resume();
  const port = (name) => Number(log.match(new RegExp(`${name}.* listening on \\S+:(\\d+)`, "i"))[1]);
  const kill = () => {
    child.kill("SIGKILL");
    return exited;
  };
  return { ports: { stomp: port("STOMP"), amqp: port("AMQP"), admin: port("admin") }, kill };
}

/** Speaks STOMP with text bodies, and never closes by itself, so the broker's end is also its own. */
async function stomp(port, clientId) {
  const socket = connect(port, "127.0.0.1").setEncoding("utf8").setNoDelay();
  const frames = new EventEmitter().setMaxListeners(0);
  let [input, receipts] = ["", 0];
  socket.on("error", () => {});
  socket.on("data", (data) => {
    const parts = (input + data).split("\0");
    input = parts.pop();
    for (const part of parts) {
      const [command, ...lines] = part.trimStart().split("\n\n")[0].split("\n");
      const headers = Object.fromEntries(lines.map((line) => line.split(":")));
      frames.emit(headers["receipt-id"] ?? command, { headers, body: part.slice(part.indexOf("\n\n") + 2) });
    }
  });
  const write = (command, headers, body = "") => {
    const lines = Object.entries(headers).map(([name, value]) => `${name}:${String(value).replaceAll(":", "\\c")}\n`);
    socket.write(`${command}\n${lines.join("")}\n${body}\0`);
  };
  write("CONNECT", { "accept-version": "1.2", "client-id": clientId });
  await once(frames, "CONNECTED");
  return {
    write,
    closed: new Promise((resolve) => socket.on("close", resolve)),
    /** Resolves on the frame's receipt. */
    confirmed(command, headers, body) {
      const receipt = `receipt-${++receipts}`;
      write(command, { ...headers, receipt }, body);
      return once(frames, receipt);
    },
    /** Returns a function that waits for the next message. */
    async subscribe(destination, headers = {}) {
      const messages = on(frames, "MESSAGE");
      await this.confirmed("SUBSCRIBE", { id: destination, destination, ...headers });
      return async () => (await messages.next()).value[0];
    },
  };
}

/** `t.after` is given what cleans up. `files` go beside the configuration. */
export async function startBroker(t, config = "", files = {}) {
  const folder = await mkdtemp(join(tmpdir(), "spillway-"));
  const file = join(folder, "spillway.toml");
  await writeFile(file, config);
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text);
  let running = await serve(file, 0);
  t.after(async () => {
    await running.kill();
    await rm(folder, { recursive: true });
  });
  const url = `http://127.0.0.1:${running.ports.admin}/`;

  async function api(method, path, body) {
    const response = await fetch(`${url}api/v1/${path.map(encodeURIComponent).join("/")}`, {
      method,
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text && JSON.parse(text);
  }

  return {
    url,
    api,
    amqpUrl: `amqp://127.0.0.1:${running.ports.amqp}`,
    send: (address, body, headers) => api("POST", ["addresses", address, "messages"], { body, headers }),
    depth: async (queue) => (await api("GET", ["queues", queue])).message_count,
    stomp: (clientId) => stomp(running.ports.stomp, clientId),
    kill: () => running.kill(),
    /** The broker notices by itself. */
    reconfigure: (text) => writeFile(file, text),
    async restart() {
      running = await serve(file, running.ports.admin);
    },
  };
}
