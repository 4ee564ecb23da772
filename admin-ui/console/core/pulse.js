// The broker's totals and alarms. They are read on every page, so the overview's charts have no holes.

/** @import { Alarm, Broker, Cluster, Listing } from "./types.js" */
import { get, Problem } from "./api.js";
import { History } from "./history.js";

export const pulse = {
  /** @type {Broker | undefined} */
  broker: undefined,
  /** @type {Cluster | undefined} */
  cluster: undefined,
  /** @type {Listing<Alarm>} */
  alarms: { items: [], next: null, total: 0 },
  /** @type {History<Broker>} */
  history: new History(),
  /** When the broker last answered, by this computer's clock. */
  readAt: 0,
};

/** Any node answers this, also without a quorum. */
export async function readCluster() {
  pulse.cluster = await get(["cluster"]);
}

export async function readPulse() {
  // Asking would only wait out an election.
  if (pulse.cluster?.node && !pulse.cluster.leader) throw new Problem("no-quorum", "the cluster has no leader");
  const [broker, alarms] = await Promise.all([get(["broker"]), get(["alarms"])]);
  Object.assign(pulse, { broker, alarms, readAt: Date.now() });
  pulse.history.add(broker);
}

/** By the broker's clock, since this computer's may differ. @param {number} epochMs */
export const ageOf = (epochMs) => Math.max(0, (pulse.broker?.now ?? Date.now()) - epochMs);
