// The nodes of a cluster: who leads, who is behind, and what would lose the quorum.

/** @import { ClusterNode, View } from "../core/types.js" */
/** @import { Column } from "../parts/table.js" */
import { post } from "../core/api.js";
import { div, render, span } from "../core/dom.js";
import { capital } from "../core/format.js";
import { pulse } from "../core/pulse.js";
import { isAdmin } from "../core/session.js";
import { ask, says } from "../parts/dialog.js";
import { Table } from "../parts/table.js";
import { amount, badge, button, card, empty, heading, name, none } from "../parts/widgets.js";

const TONES = /** @type {const} */ ({ leader: "info", follower: "neutral", learner: "warning" });

/** @param {string} successor */
const transfer = (successor) =>
  ask({
    title: ["Make ", name(successor), " the leader?"],
    content: [
      says("All messaging clients are disconnected, and can reconnect at once. Non-durable messages are lost."),
    ],
    confirm: "Transfer the lead",
    async action() {
      await post(["cluster", "transfer-leader"], { name: successor });
      return `Handed the lead to ${successor}`;
    },
  });

/** Only a leader hears the others. @param {ClusterNode} node */
function state({ up, lag }) {
  if (up) return span("link-state good", "Up");
  return lag === null ? span("muted", "Unknown") : badge("Down", "critical");
}

/** @param {ClusterNode} node */
const canLead = ({ role, up, lag }) => role === "follower" && up && lag !== null;

/** @type {Column<ClusterNode>[]} */
const COLUMNS = [
  {
    title: "Node",
    style: "lead",
    cell: (row) => div("", name(row.name), row.name === pulse.cluster?.node && div("note", "serves this page")),
  },
  { title: "Role", cell: (row) => badge(capital(row.role), TONES[row.role]) },
  { title: "State", cell: state },
  { title: "Lag", style: "number", cell: (row) => amount(row.lag) },
  { title: "Zone", style: "wide", cell: (row) => (row.zone ? name(row.zone) : none()) },
  { title: "Peer address", style: "wide", cell: (row) => name(row.peer) },
  {
    title: "",
    style: "tight",
    cell: (row) => isAdmin() && canLead(row) && button("Make leader", () => transfer(row.name), "small"),
  },
];

/** @param {string} text */
const warningRow = (text) =>
  div("alarm warning", div("alarm-kind", badge("Warning", "warning")), div("alarm-text", capital(text)));

/** @returns {View} */
export function clusterPage() {
  const [warnings, table] = [div(""), new Table("nodes", COLUMNS, (node) => node.name)];
  const top = heading("Cluster", "A confirm needs a majority. Lag counts the log entries that a node lacks.");
  return {
    element: div("page", top, warnings, card("Nodes", table.element)),
    async refresh() {
      const rows = pulse.cluster?.warnings.map(warningRow) ?? [];
      warnings.hidden = rows.length === 0;
      render(warnings, card("Warnings", ...rows));
      table.show(pulse.cluster?.nodes ?? [], empty("No cluster", "This broker runs alone."));
    },
  };
}
