// The API reports only the present, so rates and charts come from what this tab has seen.

export const WINDOW_MS = 5 * 60_000;
/** Over a shorter time, a rate is mostly noise. */
const MIN_STEP_MS = 900;

/** @typedef {{ at: number, value: number }} Point */

/** @template T */
export class History {
  /** @type {{ at: number, report: T }[]} */
  #samples = [];

  /** @param {number} [keptMs] */
  constructor(keptMs = WINDOW_MS) {
    this.keptMs = keptMs;
  }

  /** @param {T} report */
  add(report) {
    const [at, last] = [Date.now(), this.#samples.at(-1)];
    if (last && at - last.at < MIN_STEP_MS) return;
    this.#samples = this.#samples.filter((sample) => sample === last || at - sample.at <= this.keptMs);
    this.#samples.push({ at, report });
  }

  /** @param {(report: T) => number} read @returns {Point[]} */
  levels(read) {
    return this.#samples.map(({ at, report }) => ({ at, value: read(report) }));
  }

  /**
   * How much a counter grew for each second, or for each step of the counter `per`.
   * @param {(report: T) => number} read @param {(report: T) => number} [per] @returns {Point[]}
   */
  rates(read, per) {
    return this.#samples.slice(1).map(({ at, report }, index) => {
      const before = this.#samples[index];
      const steps = per ? per(report) - per(before.report) : (at - before.at) / 1000;
      // Counters start again with the broker.
      return { at, value: steps > 0 ? Math.max(0, read(report) - read(before.report)) / steps : 0 };
    });
  }
}
