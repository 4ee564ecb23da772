// Dialogs that ask before acting, and the notes that say what came of it.

/** @import { Child } from "../core/dom.js" */
import { detailOf } from "../core/api.js";
import { div, h } from "../core/dom.js";
import { refresh } from "../core/route.js";
import { button } from "./widgets.js";

const TOAST_MS = 6000;

export const toasts = h("div", { className: "toasts", role: "status" });

/** @param {string} text @param {"good" | "critical"} [tone] */
function toast(text, tone = "good") {
  const note = div(`toast ${tone}`, text);
  toasts.append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** Runs an action, and reports its answer or its failure. @param {() => Promise<string | void>} action */
export async function attempt(action) {
  try {
    const outcome = await action();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(detailOf(error), "critical");
  }
  refresh();
}

/** @param {Child[]} title @param {HTMLElement} content @param {string} [className] */
export function openDialog(title, content, className = "") {
  const heading = h("h2", {}, ...title);
  const dialog = h("dialog", { className, ariaLabel: heading.textContent }, heading, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Stays open if the action fails, so that what was typed can be corrected.
 * @param {object} options
 * @param {Child[]} options.title
 * @param {Child[]} options.content
 * @param {string} options.confirm The button's label. For a destructive action it has the count.
 * @param {boolean} [options.isDestructive]
 * @param {(closed: AbortSignal) => Promise<string>} options.action Answers with what was done.
 */
export function ask({ title, content, confirm, isDestructive, action }) {
  const [problem, closing] = [h("p", { className: "problem", role: "alert" }), new AbortController()];
  const submit = h("button", { className: isDestructive ? "danger" : "primary" }, confirm);
  // Cancel comes first, so that in a dialog without fields a stray Enter does no harm.
  const cancel = button("Cancel", () => dialog.close());
  const form = h("form", {}, div("dialog-body", ...content, problem), div("dialog-foot", cancel, submit));
  const dialog = openDialog(title, form);
  dialog.addEventListener("close", () => closing.abort());

  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaBusy) return;
    // Closing the dialog does not undo what has begun.
    [submit.ariaBusy, cancel.textContent, problem.textContent] = ["true", "Close", ""];
    try {
      toast(await action(closing.signal));
      dialog.close();
    } catch (error) {
      if (dialog.open) problem.textContent = detailOf(error);
      else toast(detailOf(error), "critical");
    }
    [submit.ariaBusy, cancel.textContent] = [null, "Cancel"];
    refresh();
  };
  return { submit };
}

/** @param {Child[]} children */
export const says = (...children) => h("p", {}, ...children);
