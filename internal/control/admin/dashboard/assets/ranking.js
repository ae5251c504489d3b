// Which keys are listed, in what order, and what each one's traffic has been.

/** @import {Range} from "./range.js" */
/** @import {KeyReport, Measure} from "./types.js" */

import { keyId } from "./keytext.js";

/** From so many commands or bytes a second a key matters, hot or not. The sidecar's advice starts there too. */
export const BUSY = { ops: 100, bytes: 2 ** 20 };
/** Trend lines start short, so that they say something at once, and grow. */
const TREND_SECONDS = { least: 10, most: 60 };
/** Keys that do not stand out fill the list up to this length, and are at least three. */
const USUAL_LENGTH = 8;
/** A key passes another only by this factor, or equally busy ones would swap at each refresh. */
const LEAD = 1.1;

/** @typedef {{id: string, report: KeyReport, trend: ({at: number} & Record<Measure, number>)[]}} Entry */

/** @param {KeyReport} report @returns {Record<Measure, number>} */
export function measures({ reads_per_sec: reads, writes_per_sec: writes, bytes_per_sec: bytes }) {
  return { ops: reads + writes, reads, writes, bytes };
}

/** A key's trend is dropped when it leaves the answer. @param {Range} [range] */
export const keysAskedFor = (range) => (range ? 20 : 100);

/** Reports whether a key is or was hot, or is busy in a way that makes no key hot. @param {KeyReport} key */
export function standsOut(key) {
  return key.hot || key.times_hot !== undefined || key.bytes_per_sec >= BUSY.bytes || (key.truncated === true && measures(key).ops >= BUSY.ops);
}

export class Ranking {
  /** @type {Entry[]} */
  #entries = [];
  /** @type {Measure} */
  by = "ops";
  /** The seconds that every trend line covers. */
  span = TREND_SECONDS.least;

  /** @param {KeyReport[]} reports Busiest first. @param {Measure} by @param {number} at In seconds. */
  update(reports, by, at) {
    const places = new Map(this.#entries.map((entry, place) => [entry.id, place]));
    const placeOf = (/** @type {string} */ id) => places.get(id) ?? places.size;
    const entries = reports.map((report) => {
      const id = keyId(report);
      const trend = (this.#entries[placeOf(id)]?.trend ?? []).filter((p) => p.at >= at - TREND_SECONDS.most && p.at <= at - 0.5);
      return { id, report, trend: [...trend, { at, ...measures(report) }] };
    });
    if (by === this.by) entries.sort((x, y) => placeOf(x.id) - placeOf(y.id));

    this.by = by;
    this.span = Math.max(TREND_SECONDS.least, ...entries.map((entry) => at - (entry.trend[0]?.at ?? at)));
    this.#entries = [];
    for (const entry of entries) {
      const load = measures(entry.report)[by];
      const passed = this.#entries.findIndex((other) => load > LEAD * measures(other.report)[by]);
      this.#entries.splice(passed < 0 ? this.#entries.length : passed, 0, entry);
    }
  }

  notable() {
    return this.#entries.filter((entry) => standsOut(entry.report));
  }

  /** Returns the keys that stand out and the busiest others, all in one order. */
  listed() {
    let others = Math.max(USUAL_LENGTH - this.notable().length, 3);
    return this.#entries.filter((entry) => standsOut(entry.report) || others-- > 0);
  }

  /** @param {string} id */
  find(id) {
    return this.#entries.find((entry) => entry.id === id);
  }
}
