// Purge, move and retry. Each says how many messages it concerns before it touches any.

/** @import { Listing, Message, Queue } from "../core/types.js" */
import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { capital, count, plural } from "../core/format.js";
import { ask, attempt, says } from "./dialog.js";
import { field, input, name } from "./widgets.js";

/** @typedef {"purge" | "move" | "retry"} Verb */
/** @typedef {{ offsets?: number[], selector?: string }} Choice Neither means all. */

const WORDS = {
  purge: { done: "Purged", effect: "They are deleted for good." },
  move: { done: "Moved", effect: "They leave this queue and arrive at the target." },
  retry: { done: "Retried", effect: "Each goes back to the queue that it came from. One with no known origin stays." },
};

/**
 * Pins the choice down, so that no more messages are touched than were confirmed.
 * @param {string} queue @param {Choice} choice
 * @returns {Promise<{ most: number, least?: number, offsets?: number[] }>} `least` is there if the count is not exact.
 */
async function measure(queue, { offsets, selector }) {
  if (offsets) return { most: offsets.length, offsets };
  /** @type {Queue} */
  const { message_count, delivering_count } = await get(["queues", queue]);
  const most = message_count - delivering_count;
  if (!selector) return { most };
  /** @type {Listing<Message>} */
  const { items, next } = await get(["queues", queue, "messages"], { selector, limit: 1000 });
  const found = items.filter(({ state }) => state !== "delivering").map(({ offset }) => offset);
  return next === null ? { most: found.length, offsets: found } : { most, least: found.length };
}

/** @param {Verb} verb @param {string} queue @param {Choice} choice @param {() => void} onDone */
export const askToAct = (verb, queue, choice, onDone) =>
  attempt(async () => {
    const { most, least, offsets } = await measure(queue, choice);
    if (most === 0) return `There is nothing to ${verb}. Messages that consumers hold are left alone.`;
    const target = input({ required: true });
    const first = input({ type: "number", min: "1", max: String(most), placeholder: "All" });
    const limit = () => (first.value && first.validity.valid ? first.valueAsNumber : most);
    const label = () => `${capital(verb)} ${least === undefined ? "" : "up to "}${plural(limit(), "message")}`;
    const found = least === undefined ? "" : ` At least ${count(least)} of the queue's ${count(most)} do.`;

    const { submit } = ask({
      title: [`${capital(verb)} from `, name(queue)],
      content: [
        choice.selector && says("Only messages that match ", h("code", {}, choice.selector), `.${found}`),
        says(`${WORDS[verb].effect} Messages that consumers hold are left alone.`),
        verb === "move" &&
          field("Target", target, "A queue, /topic/NAME or ADDRESS::QUEUE. It is created as by a send."),
        !choice.offsets && most > 1 && field("Only the first", first),
      ],
      confirm: label(),
      isDestructive: verb === "purge",
      async action() {
        const where = verb === "move" ? { target: target.value } : {};
        const which = offsets ? { offsets } : { selector: choice.selector || undefined };
        const answer = await post(["queues", queue, verb], { ...which, ...where, limit: limit() }).finally(onDone);
        return `${WORDS[verb].done} ${plural(answer.count, "message")}`;
      },
    });
    first.oninput = () => (submit.textContent = label());
    // Enter in the field would confirm, so the focus must not start there.
    if (verb === "purge") submit.form?.querySelector("button")?.focus();
  });
