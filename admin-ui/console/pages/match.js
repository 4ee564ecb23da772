// The settings editor for one match. A field holds what the API has set; an empty one inherits.

/** @import { Address, Listing, Settings, View } from "../core/types.js" */
/** @import { Patch } from "../parts/review.js" */
import { detailOf, get, request } from "../core/api.js";
import { div, h, render, span } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { here, href, parameter } from "../core/route.js";
import { isAdmin } from "../core/session.js";
import { describe, display, grouped, spell } from "../core/settings.js";
import { attempt } from "../parts/dialog.js";
import { origin } from "../parts/effective.js";
import { review } from "../parts/review.js";
import { button, card, detailHeading, empty, input, name, options } from "../parts/widgets.js";

const LISTED_ADDRESSES = 15;
const EXAMPLES = { size: "Size, such as 64 MiB", time: "Time, such as 30s" };

/** @param {string} key @param {() => void} onEdit */
function settingRow(key, onEdit) {
  const { help, unit, choices } = describe(key);
  const control = choices
    ? h("select", {}, ...options([["", "Inherit"]]), ...options(choices.map((choice) => [choice, choice])))
    : input({ placeholder: "Inherit", title: unit ? EXAMPLES[unit] : "" });
  control.id = `setting-${key}`;
  const [effective, problem] = [div("effective"), h("p", { className: "problem" })];
  const label = div("", h("label", { htmlFor: control.id }, h("code", {}, key)), div("note", help));
  const element = div("setting", label, control, effective, problem);
  let saved = "";
  control.disabled = !isAdmin();

  const isEdited = () => control.value.trim() !== saved;
  /** @param {string} text */
  function complain(text) {
    [problem.textContent, control.ariaInvalid] = [text, text ? "true" : null];
    element.classList.toggle("edited", isEdited());
  }
  control.oninput = () => {
    complain("");
    onEdit();
  };

  return {
    key,
    element,
    isEdited,
    complain,
    value: () => control.value.trim() || null,
    reset() {
      control.value = saved;
      complain("");
    },
    accept() {
      saved = control.value.trim();
      complain("");
    },
    /** @param {string} own What the API has set. @param {Settings} settings Those in force. */
    show(own, settings) {
      // A refresh must not undo typing.
      if (own !== saved && !isEdited()) control.value = own;
      saved = own;
      element.classList.toggle("edited", isEdited());
      render(effective, name(display(key, settings[key].value)), origin(settings[key]));
    },
  };
}

/** @param {string} match @param {Listing<Address>} covered @param {string} sample */
function coverage(match, { items, total }, sample) {
  if (total === 0) return [empty("No address yet", "These settings will apply to those that come.")];
  const choice = (/** @type {Address} */ address) => {
    const state = { href: here({ address: address.name }), ariaCurrent: address.name === sample ? "true" : null };
    return h("a", state, name(address.name), span("muted", address.policy));
  };
  const all = h("a", { href: href("addresses", "", { match }) }, `See all ${count(total)} with their use`);
  return [div("choices", ...items.map(choice)), div("pager", all)];
}

/** @param {string} match @returns {View} */
export function matchPage(match) {
  const [marks, actions, groups, saveBar] = [div("marks"), div("actions"), div("page"), div("save-bar")];
  const covers = h("aside", { className: "card", ariaLabel: "Affected addresses" });
  /** @type {ReturnType<typeof settingRow>[]} */
  const rows = [];
  /** @type {HTMLElement[]} */
  const captions = [];
  /** @type {Settings} Read before anything can be edited. */
  let own;
  const isOwn = (/** @type {string} */ key) => own[key].source === "api" && own[key].match === match;

  /** @param {Patch} patch */
  const save = (patch) =>
    review(match, patch, own, async () => {
      // A patch that unsets every key would leave an empty match in the list.
      const leavesNone = Object.keys(own).every((key) => (key in patch ? patch[key] === null : !isOwn(key)));
      // The broker reads quotes as part of a name, but an empty field already means "inherit".
      const body = Object.fromEntries(Object.entries(patch).map(([key, text]) => [key, text === '""' ? "" : text]));
      try {
        await request(leavesNone ? "DELETE" : "PATCH", ["address-settings", match], leavesNone ? {} : { body });
      } catch (error) {
        rows.find(({ key }) => detailOf(error).startsWith(`${key}:`))?.complain(detailOf(error));
        throw error;
      }
      rows.filter(({ key }) => key in patch).forEach((row) => row.accept());
      drawSaveBar();
      return `Saved ${plural(Object.keys(patch).length, "setting")}`;
    });

  function drawSaveBar() {
    const edits = rows.filter((row) => row.isEdited()).length;
    const discard = () => {
      rows.forEach((row) => row.reset());
      drawSaveBar();
    };
    const submit = h("button", { className: "primary" }, "Review and save");
    render(
      saveBar,
      ...(edits ? [span("grow", plural(edits, "unsaved change")), button("Discard", discard), submit] : []),
    );
  }

  function build() {
    for (const { title, keys } of grouped(own)) {
      const [added, caption] = [keys.map((key) => settingRow(key, drawSaveBar)), span("")];
      const head = div("setting setting-head wide", span("", "Setting"), span("", "Set for this match"), caption);
      groups.append(card(title, head, ...added.map(({ element }) => element)));
      rows.push(...added);
      captions.push(caption);
    }
  }

  async function refresh() {
    /** @type {[Settings, Listing<Address>]} */
    const [explained, covered] = await Promise.all([
      // A match is the strongest for the name that is spelled as it is, so this shows all that it sets.
      get(["addresses", match, "settings"]),
      get(["addresses"], { match, limit: LISTED_ADDRESSES }),
    ]);
    const sample = parameter("address") || (covered.items[0]?.name ?? match);
    const inForce = sample === match ? explained : await get(["addresses", sample, "settings"]);
    own = explained;
    if (rows.length === 0) build();

    rows.forEach((row) => row.show(isOwn(row.key) ? spell(row.key, own[row.key].value) : "", inForce));
    captions.forEach((caption) => render(caption, "In force for ", name(sample)));
    const title = h("h2", {}, `Affects ${plural(covered.total, "address", "addresses")}`);
    render(covers, title, ...coverage(match, covered, sample));
    const set = Object.keys(own).filter(isOwn);
    const removal = Object.fromEntries(set.map((key) => [key, null]));
    render(actions, set.length > 0 && button("Remove overrides", () => attempt(() => save(removal)), "risky"));
    drawSaveBar();
  }

  const form = h("form", { className: "page" }, groups, saveBar);
  form.onsubmit = (event) => {
    event.preventDefault();
    const edits = rows.filter((row) => row.isEdited()).map((row) => [row.key, row.value()]);
    if (edits.length > 0) attempt(() => save(Object.fromEntries(edits)));
  };
  const top = detailHeading("settings", match, marks, actions);
  return { element: div("page", top, div("editor", form, covers)), refresh };
}
