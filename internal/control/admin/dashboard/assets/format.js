// Numbers, times and the API's phrases as people read them.

/** @import {Asked} from "./model.js" */
/** @import {Client} from "./types.js" */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** @param {number} n */
export const count = (n) => (n > 0 && n < 0.5 ? "<1" : whole.format(n));

/** @param {number} n */
export const compact = (n) => short.format(n);

/** @param {number} n @param {string} one @param {string} [many] */
export const plural = (n, one, many = one + "s") => `${count(n)} ${n === 1 ? one : many}`;

/** Rounds down, so that 100% means all. @param {number} share From 0 to 1. */
export function percent(share) {
  const tenths = Math.floor(share * 1000 + 1e-6);
  return (tenths >= 990 ? tenths / 10 : Math.floor(tenths / 10)) + "%";
}

/** Is for a part of a whole, which comes from a sample. @param {number} part From 0 to 1. */
export const share = (part) => (part < 0.005 ? "<1%" : `${Math.round(100 * part)}%`);

/** @param {number} [received] From clients. @param {number} [sent] To Redis. */
export const keptShare = (received, sent) => (received && sent !== undefined ? percent(Math.max(1 - sent / received, 0)) : "–");

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 3);
  const scaled = n / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** Gives the day too, unless it is today. @param {number} seconds Since 1970. */
export function clock(seconds) {
  const time = new Date(seconds * 1000);
  return (time.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime).format(time);
}

/** @param {Client} client */
export const clientName = ({ name, address }) => name || address || "other clients";

/** Says why a list is empty. @param {Asked<unknown>} asked @param {string} none For when it really is. */
export const whyNone = ({ answer, problem }, none) => (answer ? none : problem ? `Not known: ${problem}.` : "Asking the sidecar…");

/** Makes a sentence of one of the API's phrases. @param {string} phrase */
export const sentence = (phrase) => phrase && phrase.charAt(0).toUpperCase() + phrase.slice(1) + (phrase.endsWith(".") ? "" : ".");

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
