// The first page on a bad day: alarms, then trends, then who is to blame.

/** @import { Address, Queue, View } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { largest } from "../core/api.js";
import { div, h, render, span } from "../core/dom.js";
import { bytes, count, millis, plural, rate } from "../core/format.js";
import { pulse } from "../core/pulse.js";
import { alarmRow } from "../parts/alarms.js";
import { chart } from "../parts/chart.js";
import { bar } from "../parts/gauge.js";
import { Table } from "../parts/table.js";
import { age, amount, button, card, empty, heading, link } from "../parts/widgets.js";
import { holderOf } from "./queues.js";

const TOP = 6;

/** @typedef {{ address?: string, label?: string, size: number, share: number }} DiskUse */

/** @type {Column<Queue>[]} */
const OLDEST_COLUMNS = [
  { title: "Queue", cell: ({ name }) => link("queues", name) },
  { title: "Held by", cell: holderOf },
  { title: "Messages", style: "number wide", cell: (queue) => amount(queue.message_count) },
  { title: "Age", style: "number", cell: (queue) => age(queue.oldest_message_age_ms) },
];

/** @type {Column<DiskUse>[]} */
const DISK_COLUMNS = [
  { title: "Used by", cell: ({ address, label }) => (address ? link("addresses", address) : label) },
  { title: "Share", style: "share", cell: ({ share }) => bar(share, "info", "Share of the broker's files") },
  { title: "Size", style: "number", cell: ({ size }) => bytes(size) },
];

function alarmsCard() {
  const element = h("section", { className: "card", ariaLabel: "Alarms" });
  let showsAll = false;
  function draw() {
    const { items, total } = pulse.alarms;
    const shown = showsAll ? items : items.slice(0, TOP);
    const toggle = () => {
      showsAll = !showsAll;
      draw();
    };
    const summary = span("muted grow", `The gravest ${count(shown.length)} of ${plural(total, "alarm")}`);
    const calm = span("muted", "Nothing is paging, blocked or dropping.");
    render(
      element,
      total === 0 && div("calm", h("strong", { className: "link-state good" }, "No alarms"), calm),
      div("", ...shown.map((alarm) => alarmRow(alarm))),
      total > TOP && div("pager", summary, button(showsAll ? "Show fewer" : "Show more", toggle)),
    );
  }
  return { element, draw };
}

/** @param {Address[]} addresses @param {number} pages @param {number} journal @returns {DiskUse[]} */
function diskUses(addresses, pages, journal) {
  const named = addresses.map(({ name, page_file_bytes }) => ({ address: name, size: page_file_bytes }));
  const rest = pages - named.reduce((sum, { size }) => sum + size, 0);
  return [...named, { label: "Journal", size: journal }, { label: "Large bodies and other page files", size: rest }]
    .filter(({ size }) => size > 0)
    .map((use) => ({ ...use, share: use.size / (pages + journal) }))
    .sort((a, b) => b.size - a.size);
}

/** @returns {View} */
export function overviewPage() {
  const [top, alarms] = [div(""), alarmsCard()];
  const charts = {
    rates: chart("Messages", rate),
    memory: chart("Memory", bytes, 1024),
    disk: chart("Disk", bytes, 1024),
    syncs: chart("Sync latency", millis),
  };
  const oldest = new Table("oldest messages", OLDEST_COLUMNS, ({ name }) => name);
  const uses = new Table("disk use", DISK_COLUMNS, ({ address, label }) => label ?? `address ${address}`);

  async function refresh() {
    const [queues, addresses] = await Promise.all([
      largest("queues", "oldest_message_age_ms", TOP),
      largest("addresses", "page_file_bytes", TOP - 1),
    ]);
    const { broker, history } = pulse;
    if (!broker) return;
    const { disk, journal } = broker;
    const held = `${plural(broker.message_count, "message")} in ${plural(broker.queue_count, "queue")}`;
    render(top, heading("Overview", `${held} · ${plural(broker.connection_count, "connection")}`));
    alarms.draw();

    charts.rates.show([
      { label: "in", points: history.rates((report) => report.added_count) },
      { label: "out", points: history.rates((report) => report.acknowledged_count) },
    ]);
    const memory = history.levels((report) => report.memory_bytes);
    charts.memory.show([{ label: `of ${bytes(broker.global_max_size)}`, points: memory }]);
    const used = history.levels((report) => report.journal.bytes + report.disk.page_file_bytes);
    const reserve = `Keeps ${bytes(disk.min_disk_free)} free`;
    charts.disk.show([{ label: `used, ${bytes(disk.free_bytes)} free`, points: used }], reserve);
    const syncs = history.rates(
      (report) => report.journal.sync_micros / 1000,
      (report) => report.journal.sync_count,
    );
    charts.syncs.show([{ label: "mean", points: syncs }], journal.backend);

    oldest.show(queues, empty("No message is waiting", "Queues with a backlog show here, oldest first."));
    uses.show(diskUses(addresses, disk.page_file_bytes, journal.bytes), empty("Nothing is on disk yet"));
  }

  const element = div(
    "page",
    top,
    alarms.element,
    div("charts", ...Object.values(charts).map(({ element }) => element)),
    div("halves", card("Oldest messages", oldest.element), card("What fills the disk", uses.element)),
  );
  return { element, refresh };
}
