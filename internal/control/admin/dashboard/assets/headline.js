// The first thing on the page: which key is hot, what is done about it, and what to press.

/** @import {Model} from "./model.js" */
/** @import {KeyReport} from "./types.js" */
/** @import {Offer, Verdict} from "./verdict.js" */

import { evict } from "./actions.js";
import { button, byId, List, show } from "./dom.js";
import { bytes, count, sentence } from "./format.js";
import { keyId, keyLabel } from "./keytext.js";
import { askToSwitch } from "./mode.js";
import { editOverrides } from "./overrides.js";
import { askToPin } from "./pin.js";
import { askToPrewarm } from "./prewarm.js";
import { measures } from "./ranking.js";
import { troubleAt, troubleOf } from "./trouble.js";
import { isUnrelieved, verdictOn, verdictOnTrouble } from "./verdict.js";

/** @typedef {{offer: Offer, key?: KeyReport, model: Model}} Item */

/** The part of the load on Redis from which a second key is named. */
const NOTABLE_SHARE = 0.25;
/** A longer name is written smaller. */
const LONG_NAME = 48;

// A button belongs to one key. When another key takes the headline, a press that
// was meant for the last one does not land on it.
const buttons = new List(byId("headline-buttons"), (/** @type {Item} */ { offer, key }) => offer + (key ? keyId(key) : ""), makeButton);

/** @param {Item} item */
function makeButton({ offer, key, model }) {
  /** @type {Record<Offer, [string, () => void]>} */
  const offers = {
    activate: ["Switch to active…", () => askToSwitch(model)],
    evict: ["Evict", () => key && evict(key)],
    "stop caching": ["Stop caching…", () => editOverrides(key, { cache: false })],
    "stop merging": ["Stop merging…", () => editOverrides(key, { merge: false })],
    overrides: ["Overrides…", () => editOverrides()],
    pin: ["Pin a key…", () => askToPin()],
    prewarm: ["Prewarm…", askToPrewarm],
  };
  const element = button(...offers[offer]);
  element.classList.toggle("primary", offer === "activate");
  return { element, update() {} };
}

/** @param {Model} model @returns {Verdict} */
function verdictOnNoKey({ keysKnown, keysProblem, rules, status }) {
  const trouble = troubleOf(status?.upstream.state);
  if (trouble) return verdictOnTrouble(trouble);
  if (!keysKnown) return { tone: keysProblem ? "bad" : "none", action: "", effect: sentence(keysProblem), advice: "", offers: [] };
  const effect = rules ? `A key turns hot at ${count(rules.default.threshold)} accesses in ${rules.default.window}, unless its rule says otherwise.` : "";
  return { tone: "none", action: "Nothing to do.", effect, advice: "If you expect a rush, pin or prewarm its keys ahead of it.", offers: ["pin", "prewarm"] };
}

/** @param {KeyReport} key */
function traffic(key) {
  const parts = [`${count(key.reads_per_sec)} reads/s`, `${count(key.writes_per_sec)} writes/s`, `${bytes(key.bytes_per_sec)}/s`];
  return [...parts, ...(key.node ? [`on\u00a0${key.node}`] : [])].join(" · ");
}

/** The hottest key may be harmless while another is what Redis suffers from. @param {Model} model */
function showUnrelieved({ ranking, timelines, scope, status }) {
  const [hottest, ...others] = ranking.hot().map((entry) => entry.report);
  const redis = timelines[scope].redis.at(-1) ?? Infinity;
  const worst = others.find((key) => isUnrelieved(key) && measures(key).ops >= NOTABLE_SHARE * redis);
  byId("unrelieved").hidden = !worst || !hottest || isUnrelieved(hottest) || status?.mode === "observe";
  show(byId("unrelieved-key"), worst ? keyLabel(worst) : "");
  show(byId("unrelieved-load"), worst ? `sends Redis ${count(measures(worst).ops)} commands a second. ${sentence(worst.reason)}` : "");
}

/** @param {Model} model */
export function showHeadline(model) {
  const key = model.ranking.hot()[0]?.report;
  const verdict = key ? verdictOn(key, model.status?.mode === "observe", troubleAt(model.status, key.node)) : verdictOnNoKey(model);
  const by = model.ranking.by === "ops" ? "" : ` by ${model.ranking.by}`;
  const name = key ? keyLabel(key) : model.keysKnown ? "No key is hot" : model.keysProblem ? "Not known" : "…";

  show(byId("headline-title"), `Hottest key${model.scope === "fleet" ? " of the fleet" : ""}${by}`);
  show(byId("headline-key"), name);
  byId("headline-key").classList.toggle("key", key !== undefined);
  byId("headline-key").classList.toggle("long", name.length > LONG_NAME);
  show(byId("headline-traffic"), key ? traffic(key) : "");
  byId("verdict").dataset.tone = verdict.tone;
  show(byId("verdict-action"), verdict.action);
  show(byId("verdict-effect"), verdict.effect);
  show(byId("verdict-advice"), verdict.advice);
  showUnrelieved(model);
  buttons.update(verdict.offers.map((offer) => ({ offer, key, model })));
}
