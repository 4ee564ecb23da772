// What surrounds every page: navigation, the state of the link to the broker, and the theme.

import { codeOf, request } from "../core/api.js";
import { div, h, render, span, svg } from "../core/dom.js";
import { count, duration, time } from "../core/format.js";
import { ageOf, pulse } from "../core/pulse.js";
import { href } from "../core/route.js";
import { session } from "../core/session.js";
import { attempt, toasts } from "./dialog.js";
import { badge, button, name } from "./widgets.js";

/** @type {Record<string, string>} */
const ICONS = {
  "": "M1.5 8h3l2-5 3 10 2-5h3",
  addresses: "M2 8h4m0 0c3 0 2-4.5 5-4.5h3M6 8h8M6 8c3 0 2 4.5 5 4.5h3",
  queues: "M2.5 3v10M6 3v10M9.5 3v10M12 5.5 14.5 8 12 10.5",
  settings: "M2 4.5h7m3 0h2M9 2.5v4M2 11.5h2m3 0h7M7 9.5v4",
  connections: "M6 1.5v3m4-3v3M4 4.5h8V7a4 4 0 0 1-8 0zM8 11v3.5",
  consumers: "M8 2v7.5M5 6.5l3 3 3-3M2.5 10v3.5h11V10",
  transactions: "M2.5 5h11L11 2.5M13.5 11h-11L5 13.5",
  bridges: "M1.5 5h13M2.5 5v8M13.5 5v8M2.5 13a5.5 5 0 0 1 11 0",
  cluster: "M6 1.5h4v4H6zM1.5 10.5h4v4h-4zM10.5 10.5h4v4h-4zM7 5.5l-3 5M9 5.5l3 5M5.5 12.5h5",
  theme: "M8 2a6 6 0 1 0 6 7A5 5 0 0 1 8 2z",
};

/** @type {Record<string, { state: string, title: string, advice: string } | undefined>} */
const OUTAGES = {
  unreachable: {
    state: "Offline",
    title: "The broker cannot be reached",
    advice: "Check that it runs, and that its admin port is open to this computer. The console keeps trying.",
  },
  recovering: {
    state: "Recovering",
    title: "The broker is recovering",
    advice: "It is reading its journal, and serves no clients yet. This page goes on by itself when it is ready.",
  },
  "no-quorum": {
    state: "No quorum",
    title: "The cluster has no quorum",
    advice: "This node reaches no leader, so it confirms and delivers nothing. A majority of the nodes must be up.",
  },
  stopping: {
    state: "Stopping",
    title: "The broker is stopping",
    advice: "This page goes on by itself when it is back.",
  },
};

/** @param {unknown} error */
export const isOutage = (error) => OUTAGES[codeOf(error)] !== undefined;

/** @param {string} key */
const icon = (key) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[key] }));

function themeSwitch() {
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  /** @param {(storage: Storage) => void} use */
  const withStorage = (use) => {
    try {
      use(localStorage);
    } catch {
      // A browser may forbid storage. The choice then lasts as long as the page.
    }
  };
  withStorage((storage) => (root.dataset.theme = storage.getItem("theme") ?? ""));
  const onclick = () => {
    const theme = (root.dataset.theme || system()) === "dark" ? "light" : "dark";
    // Choosing what the system has means following it again.
    root.dataset.theme = theme === system() ? "" : theme;
    withStorage((storage) => storage.setItem("theme", root.dataset.theme ?? ""));
  };
  const label = "Switch between light and dark";
  return h("button", { className: "quiet", ariaLabel: label, title: label, onclick }, icon("theme"));
}

function account() {
  const { user, role, proof } = session;
  // The next refresh finds the session gone, and goes to the login page.
  const logOut = () => attempt(() => request("DELETE", ["session"]));
  const exit = proof === "session" && button("Log out", logOut, "small");
  return user !== null && div("sidebar-foot account", div("grow", name(user), div("muted", role)), exit);
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const search = document.querySelector("main input[type=search]");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

/** @param {string} section */
function tally(section) {
  const { broker, alarms, cluster } = pulse;
  if (section === "cluster" && cluster?.warnings.length) {
    return badge(count(cluster.warnings.length), cluster.leader ? "warning" : "critical");
  }
  if (!broker) return null;
  if (!section) return alarms.total > 0 && badge(count(alarms.total), alarms.items[0].severity);
  const total = {
    addresses: broker.address_count,
    queues: broker.queue_count,
    connections: broker.connection_count,
    consumers: broker.consumer_count,
  }[section];
  return total !== undefined && span("tally", count(total));
}

/** @param {{ section: string, label: string }[]} sections */
export function shell(sections) {
  const [nav, status, banner] = [h("nav", { ariaLabel: "Main" }), div("status"), h("div", { role: "alert" })];
  const main = h("main", { tabIndex: -1 });
  const brand = h(
    "a",
    { className: "brand", href: href("") },
    h("img", { src: "console/icon.svg", alt: "" }),
    "Spillway",
  );
  document.body.append(
    button("Skip to content", () => main.focus(), "skip"),
    h("header", { className: "sidebar" }, brand, nav, account(), div("sidebar-foot", status, themeSwitch())),
    div("stage", banner, main),
    toasts,
  );
  addEventListener("keydown", focusSearch);

  let active = "";
  const renderNav = () => {
    const shown = sections.filter(({ section }) => section !== "cluster" || pulse.cluster?.node);
    const links = shown.map(({ section, label }) => {
      const properties = { href: href(section), ariaCurrent: section === active ? "page" : null };
      return h("a", properties, icon(section), span("grow", label), tally(section));
    });
    render(nav, ...links);
  };

  return {
    /** @param {string} section @param {HTMLElement[]} content @param {boolean} takesFocus */
    open(section, content, takesFocus) {
      active = section;
      renderNav();
      // It would ask about something that is no longer on the screen.
      document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
      main.replaceChildren(...content);
      if (takesFocus) main.focus();
      scrollTo(0, 0);
    },

    /** @param {unknown} error Of the last refresh. @param {boolean} isUpToDate The page is, in spite of that. */
    update(error, isUpToDate) {
      const [outage, { broker, readAt }] = [OUTAGES[codeOf(error)], pulse];
      renderNav();
      main.classList.toggle("stale", outage !== undefined && !isUpToDate);
      const asOf = readAt && !isUpToDate ? ` The figures are from ${time(readAt)}.` : "";
      render(banner, outage && div("banner", h("strong", {}, outage.title), h("p", {}, outage.advice + asOf)));
      render(
        status,
        div(`link-state ${outage ? "warning" : "good"}`, outage?.state ?? "Live"),
        broker && !outage && div("muted wide", `v${broker.version} · up ${duration(ageOf(broker.started_at))}`),
      );
    },
  };
}
