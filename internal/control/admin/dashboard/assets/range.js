// A range of time, as the address and the API write it and as people read it.

import { clock, duration } from "./format.js";

/** @typedef {{since: string, until?: string}} Range Each end is a time, or how long ago it was. Without an end it reaches the present. */

/** @type {Record<string, number>} */
const UNIT_SECONDS = { s: 1, m: 60, h: 3600, d: 86400 };
/** @type {Record<string, string>} Shortest first. */
const USUAL = { "1h": "hour", "24h": "day", "7d": "week" };

export const now = () => Date.now() / 1000;

/** Returns NaN for anything but a time, or a duration before the present. @param {string} text */
export function secondsOf(text) {
  const [, n, unit] = /^(\d{1,5})([smhd])$/.exec(text) ?? [];
  if (unit) return now() - Number(n) * (UNIT_SECONDS[unit] ?? NaN);
  return /^\d{4}-\d\d-\d\dT/.test(text) ? Date.parse(text) / 1000 : NaN;
}

/** @param {Range} range @returns {[number, number]} In seconds. */
export const endsOf = ({ since, until = "0s" }) => [secondsOf(since), secondsOf(until)];

/** Widens the ends to whole seconds. @param {number} from @param {number} to @returns {Range} */
export function between(from, to) {
  const text = (/** @type {number} */ seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");
  return { since: text(Math.floor(from)), until: text(Math.ceil(to)) };
}

/** Returns the shortest usual range that reaches back to a time. @param {number} seconds @returns {Range} */
export const reaching = (seconds) => ({ since: Object.keys(USUAL).find((since) => secondsOf(since) <= seconds) ?? "7d" });

/** Returns words that can end a sentence. @param {Range} [range] Left out for the present. */
export function during(range) {
  if (!range) return "in the last minute";
  const [from, to] = endsOf(range);
  if (!range.until && !range.since.includes("T")) return `in the last ${USUAL[range.since] ?? duration(Math.round(to - from))}`;
  return `from ${clock(from)} to ${range.until ? clock(to) : "now"}`;
}
