// The table of hot keys.

/** @import {Row} from "./dom.js" */
/** @import {Entry} from "./ranking.js" */
/** @import {Model} from "./model.js" */

import { evict, unpin } from "./actions.js";
import { keyLink } from "./address.js";
import { button, byId, figureCell, List, make, show } from "./dom.js";
import { mainFamily } from "./families.js";
import { bytes, clock, count, percent, plural, sentence } from "./format.js";
import { keyLabel, shortened } from "./keytext.js";
import { editOverrides } from "./overrides.js";
import { askToPin } from "./pin.js";
import { during, secondsOf } from "./range.js";
import { keysAskedFor, standsOut } from "./ranking.js";
import { makeTrend } from "./trend.js";
import { verdictOn } from "./verdict.js";

/** @typedef {Entry & {model: Model, text: string}} Item */

const body = byId("key-rows");
const list = new List(body, (item) => item.id, makeRow);
/** @type {Entry[]} */
let shown = [];

/** @param {Item} first @returns {Row<Item>} */
function makeRow({ id, report: key }) {
  let pinned = false;
  const label = keyLabel(key);
  const name = Object.assign(keyLink(key), { title: label });
  const [source, action, reason] = [make("span", "tag"), make("span", "badge"), make("span", "reason")];
  const [reads, writes, size, kept] = [figureCell("Reads/s"), figureCell("Writes/s"), figureCell("Bytes/s"), figureCell("Kept off Redis")];
  const [trend, peakAt, node] = [makeTrend(), make("time"), make("span", "node")];
  const pin = button("", () => (pinned ? unpin(key) : askToPin(key)));
  // A name that is cut short is not the key's, so nothing can be done by it.
  const buttons = key.truncated ? [] : [pin, button("Evict", () => evict(key)), button("Override…", () => editOverrides(key))];
  const element = make(
    "tr", "",
    make("th", "name", name, make("div", "", node, source)), make("td", "trend", trend.element, peakAt), reads, writes, size, kept,
    make("td", "action", make("div", "", action, reason)), make("td", "row-buttons", ...buttons),
  );

  /** @param {Item} item */
  function update({ report, trend: points, model, text }) {
    const { range, scope } = model.view;
    const verdict = verdictOn(report, model);
    show(name, text);
    pinned = model.pins.has(id);
    element.classList.toggle("cold", !standsOut(report));
    show(source, report.truncated ? "cut short" : pinned ? "pinned" : report.source === "pin" ? "prewarmed" : report.source === scope ? "" : report.source);
    show(peakAt, report.peak_at ? clock(secondsOf(report.peak_at)) : "");
    trend.element.toggleAttribute("hidden", range !== undefined);
    trend.draw(points, model.ranking.by, model.ranking.span);
    show(reads, count(report.reads_per_sec));
    show(writes, count(report.writes_per_sec));
    show(size, bytes(report.bytes_per_sec));
    show(kept, report.reads_per_sec + report.writes_per_sec > 0 && report.kept_off_redis !== undefined ? percent(report.kept_off_redis) : "–");
    show(node, report.node || "node not known");
    show(action, verdict.badge, verdict.tone);
    show(reason, verdict.tone === "bad" ? verdict.action : range && !report.truncated ? "" : sentence(report.reason));
    show(pin, pinned ? "Unpin" : "Pin…");
    for (const b of buttons) b.setAttribute("aria-label", `${b.textContent} ${label}`);
  }
  return { element, update };
}

/** Returns a row's entry as it is now, even if the key is no longer reported. @param {Entry} entry @param {Model} model @returns {Entry} */
function renewed(entry, model) {
  const idle = { hot: false, source: model.view.scope, reason: "", reads_per_sec: 0, writes_per_sec: 0, bytes_per_sec: 0 };
  return model.ranking.find(entry.id) ?? { id: entry.id, trend: [], report: { ...entry.report, ...idle } };
}

/** @param {Model} model */
function whyEmpty(model) {
  if (model.keysProblem) return `The keys cannot be listed: ${model.keysProblem}.`;
  if (!model.keysKnown) return "Asking for the keys…";
  const { range, scope } = model.view;
  if (range) return `No key was hot ${during(range)}. ${mainFamily(model)}`;
  if (scope === "fleet") return `No sidecar of the fleet reports a busy key. ${mainFamily(model)}`;
  const { rates } = model.meter;
  if (!rates || rates.clients >= 1) return `No key is busy. ${mainFamily(model)}`;
  return `No traffic just now. Keys show here once an application uses ${model.status?.listen.join(" or ")} as its Redis.`;
}

/** @param {Model} model */
export function showKeys(model) {
  // No row may slip from under a pointer that is about to press, nor vanish with the focus.
  const held = matchMedia("(hover: hover)").matches && body.querySelector(".row-buttons:hover") !== null;
  const listed = model.ranking.listed();
  const focused = list.focused();
  const lingering = shown.filter(({ id }) => id === focused && !listed.some((entry) => entry.id === id));
  shown = (!model.keysKnown ? [] : held ? shown : [...listed, ...lingering]).map((entry) => renewed(entry, model));
  const texts = shortened(shown.map((entry) => keyLabel(entry.report)));
  list.update(shown.map((entry, i) => ({ ...entry, model, text: texts[i] ?? "" })));

  const { range, scope } = model.view;
  const hot = listed.filter(({ report }) => range || report.hot).length;
  const many = hot === keysAskedFor(range) ? `the busiest ${hot}` : `${plural(hot, "key")} hot`;
  const note = hot === 0 ? "" : range ? `${many} ${during(range)}, each at its peak` : many;
  show(byId("keys-note"), held ? "The rows stay put while you point at their buttons" : note);
  show(byId("trend-heading"), range ? "Peak at" : "Trend");
  show(byId("action-heading"), range ? "Outcome" : scope === "fleet" ? "Action at this sidecar" : "Action");
  byId("keys-table").hidden = shown.length === 0;
  show(byId("keys-empty"), shown.length === 0 ? whyEmpty(model) : "");
}
