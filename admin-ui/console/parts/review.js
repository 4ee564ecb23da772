// The last look at a change of settings: what changes, and which addresses it reaches.

/** @import { Address, Listing, Settings } from "../core/types.js" */
import { get } from "../core/api.js";
import { div, h, span } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { beats, display } from "../core/settings.js";
import { ask, says } from "./dialog.js";
import { facts, name } from "./widgets.js";

/** Each costs a request, to find stronger matches. */
const CHECKED_ADDRESSES = 12;

/** @typedef {Record<string, string | null>} Patch Null takes back what the API has set. */

/** @param {Patch} patch @param {string} match @param {Address[]} addresses */
function warnings(patch, match, addresses) {
  const discardsRetained = Object.keys(patch).some((key) => key.startsWith("retention-"));
  const reachesDeadLetters = !match.startsWith("DLQ.") && addresses.some(({ name }) => name.startsWith("DLQ."));
  return [
    Object.values(patch).includes("DROP") &&
      "With DROP, a full address discards new messages, and producers are not told.",
    ["BLOCK", "DROP", "FAIL"].includes(patch["address-full-policy"] ?? "") &&
      addresses.some(({ paging }) => paging) &&
      "An address that is paging is likely over its limit, so the policy will meet its very next send.",
    discardsRetained && "Retained messages beyond the new limits are discarded at once. With neither limit, all are.",
    reachesDeadLetters &&
      "Dead-letter addresses ignore values that discard messages, unless the match starts with DLQ.",
  ].map((text) => text && h("p", { className: "caution" }, text));
}

/** @param {string} address @param {string} match @param {string[]} keys @returns {Promise<[Node, Node]>} */
async function effectOn(address, match, keys) {
  /** @type {Settings} */
  const settings = await get(["addresses", address, "settings"]);
  const kept = keys.flatMap((key) => {
    const winner = settings[key].match;
    return winner !== null && beats(winner, match, address) ? div("", `keeps ${key} from `, name(winner)) : [];
  });
  return [name(address), kept.length > 0 ? div("muted", ...kept) : span("", "affected")];
}

/** @param {string} match @param {Patch} patch @param {Settings} before @param {() => Promise<string>} action */
export async function review(match, patch, before, action) {
  const keys = Object.keys(patch);
  /** @type {Listing<Address>} */
  const { items, total } = await get(["addresses"], { match, sort: "-size_bytes", limit: CHECKED_ADDRESSES });
  const effects = await Promise.all(items.map(({ name }) => effectOn(name, match, keys)));
  const change = (/** @type {string} */ key) =>
    span(
      "",
      span("muted", name(display(key, before[key].value)), " → "),
      span("strong", name(patch[key] ?? "inherited")),
    );
  ask({
    title: ["Change settings for ", name(match)],
    content: [
      facts(keys.map((key) => [h("code", {}, key), change(key)])),
      ...warnings(patch, match, items),
      h("h3", {}, total ? `Covers ${plural(total, "address", "addresses")}` : "Covers no address yet"),
      total > 0 && facts(effects),
      total > items.length && says(`And ${count(total - items.length)} smaller ones.`),
      h("p", { className: "muted" }, "It applies at once, also to addresses that come later, and survives a restart."),
    ],
    confirm: total ? `Apply to ${plural(total, "address", "addresses")}` : "Apply",
    isDestructive: Object.values(patch).includes("DROP"),
    action,
  });
}
