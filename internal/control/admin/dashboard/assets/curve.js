// What the chart draws: the load that the page has measured, and the periods that the sidecar remembers.

/** @import {Timeline} from "./timeline.js" */
/** @import {Period} from "./types.js" */

import { now, secondsOf } from "./range.js";
import { SPAN_SECONDS } from "./timeline.js";

/** @typedef {{at: number, clients?: number, redis?: number, peak?: number, period?: Period}} Moment A rate that is not known is left out. */

/** The two corners of a step need different times. */
const EDGE = 0.001;

/** @param {Period} period @returns {Moment} */
export const momentOf = (period) => ({ at: secondsOf(period.time), clients: period.ops_per_sec, redis: period.sent_per_sec, peak: period.peak_ops_per_sec, period });

/**
 * Returns a step for each period, cut to a range. The sidecar lists only those with traffic, so the load between them is zero.
 * @param {Period[]} periods Oldest first. @param {number} from @param {number} to
 */
function steps(periods, from, to) {
  /** @type {Moment[]} */
  const curve = [];
  let reached = from;
  const stepTo = (/** @type {number} */ end, /** @type {Omit<Moment, "at">} */ load) => {
    end = Math.min(end, to);
    if (end - reached <= EDGE) return;
    curve.push({ ...load, at: reached }, { ...load, at: end - EDGE });
    reached = end;
  };
  const idle = { clients: 0, redis: 0, peak: 0 };
  for (const period of periods) {
    const moment = momentOf(period);
    stepTo(moment.at, idle);
    stepTo(moment.at + period.seconds, moment);
  }
  stepTo(to, idle);
  return curve;
}

/** Widens a range to whole periods, as the sidecar has, but not into the future. @param {Period[]} periods @param {[number, number]} ends */
export function pastCurve(periods, [from, to]) {
  const [first, last] = [periods[0], periods.at(-1)];
  if (!first || !last) return steps([], from, Math.min(to, now()));
  const latest = secondsOf(last.time);
  const present = Math.max(now(), latest + 1); // the sidecar's clock may be ahead
  return steps(periods, Math.min(from, secondsOf(first.time)), Math.min(Math.max(to, latest + last.seconds), present));
}

/** @param {Timeline} timeline @param {Period[]} earlier They fill the time before the page was opened. @returns {Moment[]} */
export function liveCurve({ times, clients, redis }, earlier) {
  const oldest = now() - SPAN_SECONDS;
  const first = earlier.find((period) => secondsOf(period.time) + period.seconds > oldest);
  const measured = times.map((at, i) => ({ at, clients: clients[i] ?? undefined, redis: redis[i] ?? undefined }));
  if (!first) return measured;
  while (measured[0] && measured[0].clients === undefined) measured.shift(); // the first readings give no rate
  return [...steps(earlier, Math.max(secondsOf(first.time), oldest), measured[0]?.at ?? now()), ...measured];
}
