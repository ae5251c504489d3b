// What the sidecar does for a hot key, and what an operator might do next, in words.

/** @import {KeyReport, Tone} from "./types.js" */
/** @import {Trouble} from "./trouble.js" */

import { percent, sentence } from "./format.js";

/** @typedef {"activate" | "evict" | "stop caching" | "stop merging" | "overrides" | "pin" | "prewarm"} Offer */
/** @typedef {{tone: Tone, action: string, effect: string, advice: string, offers: Offer[]}} Verdict */

/** @param {KeyReport} key */
const isIdle = (key) => key.reads_per_sec + key.writes_per_sec < 1;

/** In the fleet's list the hits are every sidecar's, but the action is only this one's. @param {KeyReport} key */
const isCachedByPeers = (key) => key.source === "fleet" && key.action !== "cached" && key.hit_ratio >= 0.5;

/** Reports whether a hot key's traffic goes to Redis as it comes. @param {KeyReport} key */
export const isUnrelieved = (key) => key.hot && key.action === "none" && !isIdle(key) && !isCachedByPeers(key);

/** @param {KeyReport} key @returns {Tone} */
export function actionTone(key) {
  if (isUnrelieved(key)) return "warn";
  return !key.hot || key.action === "none" ? "none" : key.action === "cached" ? "good" : "info";
}

/** @param {Trouble} trouble @returns {Verdict} */
export const verdictOnTrouble = ({ title, effect }) => ({ tone: "bad", action: title, effect, advice: "", offers: [] });

/** @param {KeyReport} key A hot one. @param {boolean} observing @param {Trouble} [trouble] Of its node. @returns {Verdict} */
export function verdictOn(key, observing, trouble) {
  if (trouble) return verdictOnTrouble(trouble);
  const tone = actionTone(key);
  const why = key.reason && (key.reason.startsWith("not ") ? `It is ${key.reason}.` : `It is not cached: ${key.reason}.`);
  /** @type {Offer[]} */
  const overrides = key.reason.includes("cache: false") ? ["overrides"] : [];
  if (observing) {
    const advice = "In observe mode heatsink only counts. Switch to active to cache and merge hot keys.";
    return { tone: "warn", action: "Only watched.", effect: "All of its load reaches Redis.", advice, offers: ["activate"] };
  }
  if (key.action === "cached" || isCachedByPeers(key)) {
    const action = key.action === "cached" ? "Cached." : "Cached by peers.";
    const effect = key.reads_per_sec > 0 ? `${percent(key.hit_ratio)} of its reads never reach Redis.` : "It has no reads just now.";
    const advice = "Evict it if a reply looks stale. Stop caching it if none ever may be.";
    return { tone: "good", action, effect, advice, offers: ["evict", "stop caching"] };
  }
  switch (key.action) {
    case "merged":
      if (overrides.length > 0) {
        const advice = `${why} Stop merging too if every command must reach Redis.`;
        const effect = "Equal reads and increments that arrive together still reach Redis as one.";
        return { tone, action: "Merged, not cached.", effect, advice, offers: ["stop merging", ...overrides] };
      }
      return { tone, action: "Merged.", effect: "Equal reads and increments that arrive together reach Redis as one.", advice: why, offers: overrides };
    case "split":
      return { tone, action: "Split.", effect: "Its writes are spread over sub-keys, and folded back.", advice: why, offers: overrides };
    case "none": {
      if (isIdle(key)) return { tone, action: "Idle.", effect: "It counts as hot, but has no traffic just now.", advice: "", offers: [] };
      const next = overrides.length > 0 ? "Look at the overrides, and then at its rule in the file." : "No button here takes that load away: look at the application that sends it.";
      return { tone, action: "Not relieved.", effect: "All of its load reaches Redis.", advice: `${why} ${next}`, offers: overrides };
    }
  }
  return { tone, action: sentence(key.action), effect: "", advice: sentence(key.reason), offers: [] };
}
