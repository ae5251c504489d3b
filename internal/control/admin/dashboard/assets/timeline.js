// The recent load, as the page has measured it.

/** @import {Load} from "./meter.js" */

/** How far back it goes. With at most two points a second, this bounds its memory. */
export const SPAN_SECONDS = 600;
const LEAST_STEP = 0.5;
/** Points further apart than this are not joined: nothing is known of the time between. */
const LONGEST_STEP = 90;

export class Timeline {
  /** @type {number[]} */
  times = [];
  /** @type {(number | null)[]} */
  clients = [];
  /** @type {(number | null)[]} */
  redis = [];

  /** @param {number} at In seconds. @param {Load} [load] Left out if it is not known. */
  add(at, load) {
    const step = at - (this.times.at(-1) ?? -Infinity);
    if (step < 0) this.#drop(this.times.length); // the clock was put back
    else if (step < LEAST_STEP) return;
    else if (step > LONGEST_STEP) this.#push(at - LEAST_STEP);
    this.#push(at, load);
    this.#drop(this.times.findIndex((time) => time >= at - SPAN_SECONDS));
  }

  /** @param {number} at @param {Load} [load] */
  #push(at, load) {
    this.times.push(at);
    this.clients.push(load?.clients ?? null);
    this.redis.push(load?.redis ?? null);
  }

  /** @param {number} oldest */
  #drop(oldest) {
    for (const column of [this.times, this.clients, this.redis]) column.splice(0, oldest);
  }
}
