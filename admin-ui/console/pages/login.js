// The login page. It and what it imports are listed in console.rs, which serves them to anybody.

import { detailOf, request } from "../core/api.js";
import { div, h } from "../core/dom.js";
import { capital } from "../core/format.js";
import { readSession } from "../core/session.js";
import { field, input } from "../parts/widgets.js";

/** @param {string} user @param {string} password */
const basic = (user, password) =>
  `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;

/** Resolves once there is a session. @param {string} reason @returns {Promise<void>} */
export function logIn(reason) {
  const user = input({ required: true, autocomplete: "username" });
  const password = input({ required: true, type: "password", autocomplete: "current-password" });
  const problem = h("p", { className: "problem", role: "alert" }, reason && capital(reason));
  const submit = h("button", { className: "primary" }, "Log in");
  const brand = div("brand", h("img", { src: "console/icon.svg", alt: "" }), h("h1", {}, "Spillway"));
  const fields = [field("User", user), field("Password", password)];
  const form = h("form", { className: "card" }, brand, ...fields, problem, submit);
  document.title = "Log in · Spillway";
  document.body.replaceChildren(h("main", { className: "login" }, form));
  user.focus();

  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (submit.ariaBusy) return;
      [submit.ariaBusy, problem.textContent] = ["true", ""];
      try {
        await request("POST", ["session"], { headers: { authorization: basic(user.value, password.value) } });
        await readSession().catch(() => Promise.reject(new Error("the browser must accept the broker's cookie")));
        resolve();
      } catch (error) {
        problem.textContent = capital(detailOf(error));
        password.select();
      }
      submit.ariaBusy = null;
    };
  });
}
