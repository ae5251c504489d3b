// The table of hot keys.

/** @import {Row} from "./dom.js" */
/** @import {Entry} from "./ranking.js" */
/** @import {Model} from "./model.js" */

import { evict, unpin } from "./actions.js";
import { button, byId, figureCell, List, make, show } from "./dom.js";
import { bytes, count, percent, plural, sentence } from "./format.js";
import { keyLabel, shortened } from "./keytext.js";
import { editOverrides } from "./overrides.js";
import { askToPin } from "./pin.js";
import { MAX_KEYS } from "./ranking.js";
import { makeTrend } from "./trend.js";
import { troubleAt } from "./trouble.js";
import { actionTone } from "./verdict.js";

/** @typedef {Entry & {model: Model, text: string}} Item */

const body = byId("key-rows");
const list = new List(body, (item) => item.id, makeRow);
/** @type {Entry[]} */
let shown = [];

/** @param {Item} first @returns {Row<Item>} */
function makeRow({ id, report: key }) {
  let pinned = false;
  const label = keyLabel(key);
  const name = Object.assign(make("span", "key"), { title: label });
  const [source, action, reason] = [make("span", "tag"), make("span", "badge"), make("span", "reason")];
  const [reads, writes, size, hits] = [figureCell("Reads/s"), figureCell("Writes/s"), figureCell("Bytes/s"), figureCell("Hit ratio")];
  const [trend, node] = [makeTrend(), make("span", "node")];
  const pin = button("", () => (pinned ? unpin(key) : askToPin(key)));
  const buttons = [pin, button("Evict", () => evict(key)), button("Override…", () => editOverrides(key))];
  const element = make(
    "tr", "",
    make("th", "name", name, make("div", "", node, source)), make("td", "trend", trend.element), reads, writes, size, hits,
    make("td", "action", make("div", "", action, reason)), make("td", "row-buttons", ...buttons),
  );

  /** @param {Item} item */
  function update({ report, trend: points, model, text }) {
    const trouble = troubleAt(model.status, report.node);
    show(name, text);
    pinned = model.pins.has(id);
    element.classList.toggle("cold", !report.hot);
    show(source, pinned ? "pinned" : report.source === "pin" ? "prewarmed" : report.source === model.scope ? "" : report.source);
    trend.draw(points, model.ranking.by, model.ranking.span);
    show(reads, count(report.reads_per_sec));
    show(writes, count(report.writes_per_sec));
    show(size, bytes(report.bytes_per_sec));
    show(hits, report.hot && report.reads_per_sec > 0 ? percent(report.hit_ratio) : "–");
    show(node, report.node || "node not known");
    if (trouble) show(action, trouble.badge, "bad");
    else show(action, report.hot ? report.action : "not hot", actionTone(report));
    show(reason, trouble?.title ?? sentence(report.reason));
    show(pin, pinned ? "Unpin" : "Pin…");
    for (const b of buttons) b.setAttribute("aria-label", `${b.textContent} ${label}`);
  }
  return { element, update };
}

/** Returns a row's entry as it is now, even if the key is no longer reported. @param {Entry} entry @param {Model} model @returns {Entry} */
function renewed(entry, model) {
  const idle = { hot: false, source: model.scope, reason: "", reads_per_sec: 0, writes_per_sec: 0, bytes_per_sec: 0 };
  return model.ranking.find(entry.id) ?? { id: entry.id, trend: [], report: { ...entry.report, ...idle } };
}

/** @param {Model} model */
function whyEmpty(model) {
  if (model.keysProblem) return `The keys cannot be listed: ${model.keysProblem}.`;
  if (!model.keysKnown) return "Asking for the keys…";
  if (model.scope === "fleet") return "No sidecar of the fleet reports a busy key.";
  return `No traffic just now. Keys show here once an application uses ${model.status?.listen.join(" or ")} as its Redis.`;
}

/** @param {Model} model */
export function showKeys(model) {
  // No row may slip from under a pointer that is about to press, nor vanish with the focus.
  const held = matchMedia("(hover: hover)").matches && body.querySelector(".row-buttons:hover") !== null;
  const listed = model.ranking.listed();
  const focused = list.focused();
  const lingering = shown.filter(({ id }) => id === focused && !listed.some((entry) => entry.id === id));
  shown = (model.keysProblem ? [] : held ? shown : [...listed, ...lingering]).map((entry) => renewed(entry, model));
  const texts = shortened(shown.map((entry) => keyLabel(entry.report)));
  list.update(shown.map((entry, i) => ({ ...entry, model, text: texts[i] ?? "" })));

  const hot = model.ranking.hot().length;
  const note = hot === MAX_KEYS ? `the busiest ${MAX_KEYS}` : hot > 0 ? `${plural(hot, "key")} hot` : "";
  show(byId("keys-note"), held ? "The rows stay put while you point at their buttons" : note);
  show(byId("action-heading"), model.scope === "fleet" ? "Action at this sidecar" : "Action");
  byId("keys-table").hidden = shown.length === 0;
  show(byId("keys-empty"), shown.length === 0 ? whyEmpty(model) : "");
}
