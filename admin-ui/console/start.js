// Shows the login page, or loads the console. Its other files are served only after a login.

import { codeOf, detailOf } from "./core/api.js";
import { readSession } from "./core/session.js";
import { logIn } from "./pages/login.js";

const RETRY_MS = 2000;

async function start() {
  try {
    await readSession();
  } catch (error) {
    const code = codeOf(error);
    if (code !== "unauthorized" && code !== "not-allowed") {
      document.body.textContent = `${detailOf(error)} The console keeps trying.`;
      setTimeout(start, RETRY_MS);
      return;
    }
    await logIn(code === "not-allowed" ? detailOf(error) : "");
  }
  document.body.replaceChildren();
  await import("./main.js");
}

start();
