// Sends one message by hand.

/** @import { Queue } from "../core/types.js" */
import { post, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { ask } from "./dialog.js";
import { field, name, options } from "./widgets.js";

/** @param {string} text */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Problem("invalid", `Headers: expected "name: value", found "${line}"`);
    return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
  });
  return Object.fromEntries(pairs);
}

/** @param {string} address @param {Queue} [queue] */
function destinationOf(address, queue) {
  if (address.includes("::") || (!queue && /^\/(queue|topic)\//.test(address))) {
    throw new Problem("invalid", "As a destination, this name would mean another address, so nothing was sent.");
  }
  return queue ? `/${queue.routing_type === "MULTICAST" ? "topic" : "queue"}/${address}::${queue.name}` : address;
}

/**
 * @param {string} address
 * @param {Queue} [queue] Sends to this one alone of the address's queues.
 * @param {() => void} [onSent]
 */
export function askToSend(address, queue, onSent) {
  const body = h("textarea", { rows: 7, spellcheck: false });
  const encodings = options([
    ["text", "Text"],
    ["base64", "Bytes, written in Base64"],
  ]);
  const encoding = h("select", {}, ...encodings);
  const headers = h("textarea", { rows: 3, spellcheck: false, placeholder: "content-type: application/json" });
  ask({
    title: ["Send a message to ", name(queue?.name ?? address)],
    content: [
      field("Body", body),
      field("Encoding", encoding),
      field("Headers", headers, "One on each line, as in a STOMP SEND. A send waits while the address blocks."),
    ],
    confirm: "Send",
    async action(closed) {
      const message = { body: body.value, body_encoding: encoding.value, headers: parseHeaders(headers.value) };
      // A browser has few connections, and blocked sends would come to hold them all.
      const answer = await post(["addresses", destinationOf(address, queue), "messages"], message, closed);
      onSent?.();
      return answer.duplicate ? "The broker had this message already" : "Sent 1 message";
    },
  });
}
