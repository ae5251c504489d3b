// The first thing on the page: which key is hot, what is saved on it, and what to press.
// On a key's own page it is about that key.

/** @import {Model} from "./model.js" */
/** @import {Key, KeyReport} from "./types.js" */
/** @import {Offer, Verdict} from "./verdict.js" */

import { point, toKey } from "./address.js";
import { byId, show } from "./dom.js";
import { mainFamily } from "./families.js";
import { bytes, clock, count, sentence } from "./format.js";
import { keyId, keyLabel, shortLabel } from "./keytext.js";
import { showOffers } from "./offers.js";
import { during, secondsOf } from "./range.js";
import { BUSY, measures } from "./ranking.js";
import { troubleOf } from "./trouble.js";
import { verdictOf, verdictOn, verdictOnSaving, verdictOnTrouble } from "./verdict.js";

/** @typedef {{title: string, key?: Key, instead?: string, traffic?: string, verdict: Verdict}} Headline */

/** A longer name is written smaller. */
const LONG_NAME = 48;
/** A family of fewer keys is not said to spread its load. */
const MANY_KEYS = 10;

/** @param {number} ops @param {string} [time] */
const peak = (ops, time) => `Peak of ${count(ops)} commands/s${time ? ` at ${clock(secondsOf(time))}` : ""}`;

/** @param {KeyReport} key @param {boolean} past */
function traffic(key, past) {
  const rates = past ? [peak(measures(key).ops, key.peak_at)] : [`${count(key.reads_per_sec)} reads/s`, `${count(key.writes_per_sec)} writes/s`];
  return [...rates, `${bytes(key.bytes_per_sec)}/s`, ...(key.node ? [`on\u00a0${key.node}`] : [])].join(" · ");
}

/** @param {string} problem Empty while the answer is awaited. */
const notKnown = (problem) => ({ instead: problem ? "Not known" : "…", verdict: verdictOf({ tone: problem ? "bad" : "none", effect: sentence(problem) }) });

/** Is for the present, when Redis is in trouble and no key's node is known. @param {Model} model */
function verdictOnRedis({ view, status }) {
  const trouble = troubleOf(status?.upstream.state);
  return trouble && !view.range ? verdictOnTrouble(trouble) : undefined;
}

/** @param {Model} model */
function verdictOnNoKey(model) {
  const { rules, view, findings } = model;
  const family = findings.families.answer?.families[0];
  if (family && family.ops_per_sec >= BUSY.ops && family.keys >= MANY_KEYS) {
    return verdictOf({ tone: "info", action: `The load ${view.range ? "was" : "is"} spread out.`, effect: mainFamily(model), offers: ["families"] });
  }
  const effect = rules ? `A key turns hot at ${count(rules.default.threshold)} accesses in ${rules.default.window}, unless its rule says otherwise.` : "";
  if (view.range) return verdictOf({ effect });
  return verdictOf({ action: "Nothing to do.", effect, advice: "If you expect a rush, pin or prewarm its keys ahead of it.", offers: ["pin", "prewarm"] });
}

/** @param {Model} model @returns {Headline} */
function ofAllKeys(model) {
  const { view: { scope, range }, ranking } = model;
  const title = ["Hottest key", scope === "fleet" && "of the fleet", ranking.by !== "ops" && `by ${ranking.by}`, range && during(range)].filter(Boolean).join(" ");
  const key = ranking.notable()[0]?.report;
  if (key) return { title, key, traffic: traffic(key, range !== undefined), verdict: verdictOn(key, model) };
  const { instead, verdict } = model.keysKnown ? { instead: `No key ${range ? "was" : "is"} hot`, verdict: verdictOnNoKey(model) } : notKnown(model.keysProblem);
  return { title, instead, verdict: verdictOnRedis(model) ?? verdict };
}

/** @param {Model} model @returns {Headline} */
function ofOneKey(model) {
  const { view: { scope, range }, findings, ranking, pins } = model;
  const title = `Key${scope === "fleet" ? " in the fleet" : ""}${range ? ` ${during(range)}` : ""}`;
  const key = findings.key.answer;
  if (!key) return { title, ...notKnown(findings.key.problem) };

  const listed = ranking.find(keyId(key))?.report;
  const quiet = verdictOf({ action: "Not busy.", effect: `It had little or no traffic ${during(range)}.`, advice: "A longer range may show more." });
  const recorded = key.accesses > 0 ? verdictOnSaving(key.kept_off_redis, true) : quiet;
  const verdict = listed ? verdictOn(listed, model) : (verdictOnRedis(model) ?? recorded);
  /** @type {Offer[]} A name that is cut short is not the key's, so nothing can be done by it. */
  const offers = key.truncated ? [] : [pins.has(keyId(key)) ? "unpin" : "pin key", "evict", "override", ...verdict.offers.filter((offer) => offer !== "evict")];
  const rates = listed ? traffic(listed, false) : key.accesses > 0 ? peak(key.peak_ops_per_sec, key.peak_at) : "";
  return { title, key, traffic: rates, verdict: { ...verdict, offers } };
}

/** @param {Model} model */
export function showHeadline(model) {
  const { title, key, instead = "", traffic = "", verdict } = model.view.key ? ofOneKey(model) : ofAllKeys(model);
  const name = !key ? instead : key.truncated && !model.view.key ? shortLabel(key) : keyLabel(key);

  show(byId("headline-title"), title);
  show(byId("headline-name"), name);
  point(byId("headline-name"), key && !model.view.key ? toKey(key) : undefined);
  byId("headline-key").classList.toggle("key", key !== undefined);
  byId("headline-key").classList.toggle("long", name.length > LONG_NAME);
  show(byId("headline-traffic"), traffic);
  byId("verdict").dataset.tone = verdict.tone;
  byId("verdict").hidden = verdict.action + verdict.effect === "";
  show(byId("verdict-action"), verdict.action);
  show(byId("verdict-effect"), verdict.effect);
  show(byId("verdict-advice"), verdict.advice);
  showOffers(verdict.offers, key, model);
}
