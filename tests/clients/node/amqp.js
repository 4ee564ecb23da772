// rhea clients that end with their test.

import { on, once } from "node:events";

import rhea from "rhea";
import WebSocket from "ws";

/** Waits for a rhea event, and returns its context. */
export async function event(emitter, name) {
  return (await once(emitter, name))[0];
}

/** `origin` is the page that a browser would name. The other options go to rhea. */
export function dial(t, port, { webSocket = false, origin, ...options } = {}) {
  const container = rhea.create_container();
  if (webSocket) {
    options.connection_details = container.websocket_connect(WebSocket)(`ws://127.0.0.1:${port}`, ["amqp"], { origin });
  }
  const connection = container.connect({ host: "127.0.0.1", port, reconnect: false, ...options });
  t.after(() => connection.abort_socket(connection.socket));
  return new Promise((resolve, reject) => {
    connection.once("connection_open", () => resolve(connection));
    connection.on("disconnected", ({ error }) => reject(error));
  });
}

/** Sends as fast as credit allows, and waits until all are accepted. */
export function send(connection, address, bodies) {
  const sender = connection.open_sender(address);
  let [sent, accepted] = [0, 0];
  sender.on("sendable", () => {
    while (sender.sendable() && sent < bodies.length) {
      sender.send({ durable: true, body: bodies[sent++] });
    }
  });
  return new Promise((resolve, reject) => {
    sender.on("accepted", () => ++accepted === bodies.length && resolve());
    sender.on("rejected", ({ delivery }) => reject(delivery.remote_state.error));
  });
}

/** Returns a receiver, and a function that waits for its next so many messages. */
export async function listen(connection, source, options = {}) {
  const receiver = connection.open_receiver({ source, ...options });
  const arrivals = on(receiver, "message");
  await event(receiver, "receiver_open");
  const take = async (count) => {
    const taken = [];
    while (taken.length < count) {
      taken.push((await arrivals.next()).value[0]);
    }
    return taken;
  };
  return { receiver, take };
}

export const bodies = (contexts) => contexts.map(({ message }) => message.body);

export const numbered = (count) => Array.from({ length: count }, (_, number) => String(number));
