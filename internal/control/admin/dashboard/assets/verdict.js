// What is saved on a key, and what an operator might do next, in words. The share that is
// kept off Redis decides. The sidecar's action only says how that came about.

/** @import {Model} from "./model.js" */
/** @import {KeyReport, Tone} from "./types.js" */
/** @import {Trouble} from "./trouble.js" */

import { percent, sentence } from "./format.js";
import { measures, standsOut } from "./ranking.js";
import { troubleAt } from "./trouble.js";

/** @typedef {"activate" | "evict" | "stop caching" | "stop merging" | "overrides" | "pin" | "prewarm" | "families" | "pin key" | "unpin" | "override"} Offer */
/** @typedef {{tone: Tone, badge: string, action: string, effect: string, advice: string, offers: Offer[]}} Verdict */

/** The shares kept off Redis from which a key is relieved, and from which anything is said to be done for it. The sidecar uses the same. */
const RELIEVED = 0.5;
const LEAST_SAVED = 0.05;

/** @param {KeyReport} key */
const isIdle = (key) => measures(key).ops < 1;

/** Reports whether Redis gets most of a busy key's traffic, and on one node. @param {KeyReport} key */
export const isUnrelieved = (key) => standsOut(key) && !isIdle(key) && key.kept_off_redis < RELIEVED && key.action !== "split";

/** @param {Partial<Verdict>} parts @returns {Verdict} */
export const verdictOf = (parts) => ({ tone: "none", badge: "", action: "", effect: "", advice: "", offers: [], ...parts });

/** @param {Trouble} trouble */
export const verdictOnTrouble = ({ badge, title, effect }) => verdictOf({ tone: "bad", badge, action: title, effect });

/** Judges by the saving alone, which is all that is known of the past. @param {number} kept @param {boolean} past */
export function verdictOnSaving(kept, past) {
  const [reach, reaches] = past ? ["reached", "reached"] : ["reach", "reaches"];
  if (kept >= RELIEVED) return verdictOf({ tone: "good", badge: "relieved", action: "Relieved.", effect: `${percent(kept)} of its commands never ${reach} Redis.` });
  if (kept >= LEAST_SAVED) {
    const effect = `Only ${percent(kept)} of its commands ${past ? "were" : "are"} kept off Redis.`;
    return verdictOf({ tone: "warn", badge: "partly relieved", action: "Partly relieved.", effect });
  }
  return verdictOf({ tone: "warn", badge: "not relieved", action: "Not relieved.", effect: `${kept < 0.01 ? "All" : "Nearly all"} of its load ${reaches} Redis.` });
}

/** Reports whether all the sidecars in view only observe. @param {Model} model */
export const isOnlyWatched = ({ status, view, peers }) => status?.mode === "observe" && (view.scope === "local" || peers.length > 0 && peers.every((peer) => peer.mode === "observe"));

/** @param {KeyReport} key @param {Model} model @returns {Verdict} */
export function verdictOn(key, model) {
  if (key.kept_off_redis === undefined) return verdictOf({ badge: "not known", action: "Not known.", effect: "The history does not say what was kept off Redis." });
  const saving = verdictOnSaving(key.kept_off_redis, model.view.range !== undefined);
  if (model.view.range) return saving; // its action and its node's state are those of the present
  const trouble = troubleAt(model.status, key.node);
  if (trouble) return verdictOnTrouble(trouble);
  if (key.truncated) return { ...saving, tone: standsOut(key) ? saving.tone : "none", advice: `It is only counted: ${key.reason}.` };
  if (!key.hot) {
    const advice = "Only a hot key is cached, and that goes by its commands, not by its bytes.";
    return standsOut(key) ? { ...saving, badge: "not hot", advice } : { ...saving, tone: "none", badge: "not hot", action: "Not hot." };
  }
  if (isOnlyWatched(model)) {
    const advice = "In observe mode heatsink only counts. Switch to active to cache and merge hot keys.";
    return { ...verdictOnSaving(0, false), badge: key.action, action: "Only watched.", advice, offers: ["activate"] };
  }
  return verdictOnHot(key, saving, model.view.scope === "fleet");
}

/** @param {KeyReport} key @param {Verdict} saving @param {boolean} fleet The saving is then the fleet's, but the action still this sidecar's. @returns {Verdict} */
function verdictOnHot(key, saving, fleet) {
  const why = key.reason && `${fleet ? "At this sidecar it" : "It"} is ${key.reason.startsWith("not ") ? "" : "not cached: "}${key.reason}.`;
  /** @type {Offer[]} */
  const overrides = key.reason.includes("cache: false") ? ["overrides"] : [];
  /** @type {Verdict} */
  const verdict = { ...saving, badge: key.action, advice: why, offers: overrides };
  /** @type {Pick<Verdict, "advice" | "offers">} */
  const whenCached = { advice: "Evict it if a reply looks stale. Stop caching it if none ever may be.", offers: ["evict", "stop caching"] };

  if (isIdle(key)) {
    const idle = verdictOf({ badge: key.action, action: "Idle.", effect: "It counts as hot, but has no traffic just now." });
    return key.action === "cached" ? { ...idle, ...whenCached, action: "Cached." } : idle;
  }
  if (key.action === "split") return { ...verdict, tone: "info", action: "Split.", effect: "Its writes are spread over sub-keys, and folded back." };
  if (key.kept_off_redis < LEAST_SAVED) {
    const next = overrides.length > 0 ? "Look at the overrides, and then at its rule in the file." : "The advice says what would help.";
    return { ...verdict, advice: `${why} ${next}` };
  }
  switch (key.action) {
    case "cached":
      return { ...verdict, ...whenCached, action: "Cached." };
    case "merged": {
      if (overrides.length === 0) return { ...verdict, action: "Merged.", advice: `Equal reads and increments that arrive together reach Redis as one. ${why}` };
      const advice = `${why} Equal reads and increments that arrive together still reach Redis as one. Stop merging too if every command must reach Redis.`;
      return { ...verdict, action: "Merged, not cached.", advice, offers: ["stop merging", ...overrides] };
    }
    case "none":
      return fleet ? { ...verdict, badge: "by peers", action: saving.action.replace(".", " by peers."), offers: whenCached.offers } : verdict;
  }
  return { ...verdict, action: sentence(key.action) };
}
