// The broker's totals and alarms. They are read on every page, so the overview's charts have no holes.

/** @import { Alarm, Broker, Listing } from "./types.js" */
import { get } from "./api.js";
import { History } from "./history.js";

export const pulse = {
  /** @type {Broker | undefined} */
  broker: undefined,
  /** @type {Listing<Alarm>} */
  alarms: { items: [], next: null, total: 0 },
  /** @type {History<Broker>} */
  history: new History(),
  /** When the broker last answered, by this computer's clock. */
  readAt: 0,
};

export async function readPulse() {
  const [broker, alarms] = await Promise.all([get(["broker"]), get(["alarms"])]);
  Object.assign(pulse, { broker, alarms, readAt: Date.now() });
  pulse.history.add(broker);
}

/** By the broker's clock, since this computer's may differ. @param {number} epochMs */
export const ageOf = (epochMs) => Math.max(0, (pulse.broker?.now ?? Date.now()) - epochMs);
