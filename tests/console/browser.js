// The system's Chromium: the one that CHROMIUM names, or else the one on the PATH.

import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Collects what must never happen on a page: exceptions, policy violations, alerts and requests to other origins. */
export function watch(page, url) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script opened a dialog: ${dialog.message()}`));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`fetched ${request.url()}`));
  page.on("console", (message) => {
    // Chromium also logs refusals by the API and by a stopped broker, which some tests provoke.
    const isProvoked = message.location().url.includes("/api/v1/") || message.text().includes("net::ERR_CONNECTION");
    if (message.type() === "error" && !isProvoked) faults.push(message.text());
  });
  return faults;
}
