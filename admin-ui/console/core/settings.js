// What the console knows of address settings: their groups, their units and which match wins.

/** @import { Settings, Value } from "./types.js" */
import { exactBytes, exactDuration } from "./format.js";

/**
 * `unset` says what -1 or the empty string stands for.
 * @typedef {{ help: string, unit?: "size" | "time", choices?: string[], unset?: string }} Setting
 */

const FLAG = ["true", "false"];
const RATES = ["SECOND", "MINUTE", "HOUR", "DAY"].map((unit) => `MESSAGES_PER_${unit}`);

/** @type {Record<string, Record<string, Setting>>} */
const GROUPS = {
  "Limits and paging": {
    "address-full-policy": { help: "What happens at either size limit", choices: ["PAGE", "BLOCK", "DROP", "FAIL"] },
    "max-size-bytes": { help: "Limit on the size of unacknowledged messages", unit: "size", unset: "global-max-size" },
    "max-size-messages": { help: "Limit on their number" },
    "page-limit-bytes": { help: "Limit on what is paged beyond the size limits", unit: "size" },
    "page-limit-messages": { help: "The same in messages" },
    "page-full-policy": { help: "What happens at either page limit", choices: ["FAIL", "BLOCK", "DROP"] },
    "disk-full-policy": { help: "What happens at min-disk-free", choices: ["BLOCK", "FAIL"] },
    "page-size-bytes": { help: "Size of one page file", unit: "size" },
  },
  "Redelivery and expiry": {
    "max-delivery-attempts": { help: "Failed deliveries before a message is dead-lettered" },
    "dead-letter-address": { help: "Where it goes then", unset: "DLQ.<address>" },
    "redelivery-delay": { help: "Wait before a failed message is delivered again", unit: "time" },
    "redelivery-delay-multiplier": { help: "Each further wait is this many times longer" },
    "max-redelivery-delay": { help: "The longest wait", unit: "time", unset: "10 × the delay" },
    "expiry-delay": { help: "Time to live of a message that has none", unit: "time" },
    "expiry-address": { help: "Where expired messages go", unset: "Dropped" },
  },
  "Retention and duplicates": {
    "retention-time": { help: "How long messages are kept for replay", unit: "time", unset: "Not set" },
    "retention-bytes": { help: "Up to what size they are kept", unit: "size", unset: "Not set" },
    "id-cache-size": { help: "How many duplicate ids are remembered" },
  },
  "Slow consumers": {
    "slow-consumer-threshold": { help: "The rate below which a consumer is slow", unset: "Off" },
    "slow-consumer-threshold-measurement-unit": { help: "The unit of that rate", choices: RATES },
    "slow-consumer-check-period": { help: "How long the rate is measured", unit: "time" },
    "slow-consumer-policy": { help: "Log it, or also close its connection", choices: ["NOTIFY", "KILL"] },
  },
  "New queues": {
    "auto-create-queues": { help: "Sending or subscribing creates a queue", choices: FLAG },
    "auto-delete-queues": { help: "Such a queue goes once it is empty and unused", choices: FLAG },
    "default-address-routing-type": {
      help: "Whether a new name is a queue or a topic",
      choices: ["ANYCAST", "MULTICAST"],
    },
    "default-max-consumers": { help: "Limit on a queue's consumers" },
    "default-ring-size": { help: "Keep only this many of the newest messages" },
    "default-exclusive-queue": { help: "One consumer gets every message", choices: FLAG },
    "default-purge-on-no-consumers": { help: "Hold messages only while there are consumers", choices: FLAG },
    "default-last-value-queue": { help: "Keep only the last message for each key", choices: FLAG },
    "default-last-value-key": { help: "The header that is that key", unset: "None" },
    "default-non-destructive": { help: "Consuming leaves a message in the queue", choices: FLAG },
  },
};

const KNOWN = new Map(Object.values(GROUPS).flatMap((group) => Object.entries(group)));

/** @param {string} key @returns {Setting} */
export const describe = (key) => KNOWN.get(key) ?? { help: "" };

/** The broker's keys by group. One that is not described above still shows. @param {Settings} settings */
export function grouped(settings) {
  const groups = Object.entries(GROUPS).map(([title, group]) => ({ title, keys: Object.keys(group) }));
  return [...groups, { title: "Other", keys: Object.keys(settings).filter((key) => !KNOWN.has(key)) }]
    .map(({ title, keys }) => ({ title, keys: keys.filter((key) => key in settings) }))
    .filter(({ keys }) => keys.length > 0);
}

/** As one would type it. @param {string} key @param {Value} value */
export function spell(key, value) {
  const { unit } = describe(key);
  if (typeof value !== "number" || !unit) return value === "" ? '""' : String(value);
  return unit === "size" ? exactBytes(value) : exactDuration(value);
}

/** As one would say it. @param {string} key @param {Value} value */
export const display = (key, value) =>
  value === -1 || value === "" ? (describe(key).unset ?? "No limit") : spell(key, value);

/** Whether `match` beats `other` for an address that both cover. @param {string} match @param {string} other @param {string} address */
export function beats(match, other, address) {
  const rank = (/** @type {string} */ pattern) => {
    const words = pattern.split(".");
    const length = words.includes("#") ? new TextEncoder().encode(pattern).length : Infinity;
    return [Number(pattern === address), length, ...words.map((word) => (word === "#" ? 0 : word === "*" ? 1 : 2))];
  };
  const [mine, theirs] = [rank(match), rank(other)];
  const index = mine.findIndex((value, index) => value !== theirs[index]);
  if (index >= 0) return mine[index] > (theirs[index] ?? -1);
  return mine.length === theirs.length && match > other;
}
