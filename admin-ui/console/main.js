// Shows the page that the URL names, and keeps it fresh.

/** @import { View } from "./core/types.js" */
import { codeOf, detailOf } from "./core/api.js";
import { div, h, render } from "./core/dom.js";
import { capital } from "./core/format.js";
import { pulse, readCluster, readPulse } from "./core/pulse.js";
import { current, href, onChange } from "./core/route.js";
import { readSession } from "./core/session.js";
import { addressPage } from "./pages/address.js";
import { addressesPage } from "./pages/addresses.js";
import { bridgesPage } from "./pages/bridges.js";
import { connectionsPage, consumersPage, transactionsPage } from "./pages/clients.js";
import { clusterPage } from "./pages/cluster.js";
import { matchPage } from "./pages/match.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { settingsPage } from "./pages/settings.js";
import { isOutage, shell } from "./parts/shell.js";
import { empty } from "./parts/widgets.js";

const REFRESH_MS = 2000;

/** @type {{ section: string, label: string, list: () => View, detail?: (name: string) => View }[]} */
const SECTIONS = [
  { section: "", label: "Overview", list: overviewPage },
  { section: "addresses", label: "Addresses", list: addressesPage, detail: addressPage },
  { section: "queues", label: "Queues", list: queuesPage, detail: queuePage },
  { section: "settings", label: "Settings", list: settingsPage, detail: matchPage },
  { section: "connections", label: "Connections", list: connectionsPage },
  { section: "consumers", label: "Consumers", list: consumersPage },
  { section: "transactions", label: "Transactions", list: transactionsPage },
  { section: "bridges", label: "Bridges", list: bridgesPage },
  { section: "cluster", label: "Cluster", list: clusterPage },
];

const frame = shell(SECTIONS);
/** @type {{ key: string, title: string, view: View, failure: HTMLElement } | undefined} */
let page;
let timer = 0;
let turns = 0;

/** @returns {View} */
function missingPage() {
  const element = empty("No such page", h("a", { href: href("") }, "Go to the overview"));
  return { element, refresh: async () => {} };
}

function openPage() {
  const { section, name } = current();
  const key = href(section, name);
  if (page?.key === key) return page;
  const entry = SECTIONS.find((entry) => entry.section === section);
  const view = (name ? entry?.detail?.(name) : entry?.list()) ?? missingPage();
  const failure = div("failure");
  // Until its first answer it would be a frame without content.
  view.element.hidden = true;
  frame.open(section, [failure, view.element], page !== undefined);
  return (page = { key, title: name || (entry?.label ?? "Not found"), view, failure });
}

async function turn() {
  clearTimeout(timer);
  const [mine, { title, view, failure }] = [++turns, openPage()];
  // That page needs no leader, and matters most without one.
  const isAboutCluster = current().section === "cluster";
  /** @type {unknown} */
  let error;
  try {
    // What is on the screen was made for the role that the user had.
    if (await readSession()) return location.reload();
    await readCluster();
    if (isAboutCluster) await view.refresh();
    await readPulse();
    if (!isAboutCluster && (!document.hidden || view.element.hidden)) await view.refresh();
  } catch (caught) {
    if (["unauthorized", "not-allowed"].includes(codeOf(caught))) return location.reload();
    error = caught;
  }
  if (mine !== turns) return;
  timer = setTimeout(turn, REFRESH_MS);

  const critical = pulse.alarms.items.filter((alarm) => alarm.severity === "critical").length;
  document.title = `${critical ? `(${critical}) ` : ""}${title} · Spillway`;
  const isUpToDate = isAboutCluster && codeOf(error) === "no-quorum";
  frame.update(error, isUpToDate);
  if (isUpToDate) view.element.hidden = false;
  // In an outage, the last figures are better than none.
  if (isOutage(error)) return;
  view.element.hidden = error !== undefined;
  render(failure, error !== undefined && explain(error));
}

/** @param {unknown} error */
function explain(error) {
  const title = codeOf(error) === "not-found" ? "Not found" : "This page cannot be shown";
  const back = h("a", { href: href(current().section) }, "Back to the list");
  return empty(title, h("p", {}, capital(detailOf(error))), back);
}

onChange(turn);
document.addEventListener("visibilitychange", turn);
turn();
