// What surrounds the panels: the page's state, its header and title, and the
// alerts about anything that outranks a hot key.

/** @import {Model} from "./model.js" */
/** @import {Tone} from "./types.js" */

import { byId, List, make, show } from "./dom.js";
import { clock, duration, sentence } from "./format.js";
import { askForToken } from "./token.js";
import { troubleOf } from "./trouble.js";

/** @typedef {{tone: Tone, title: string, text: string}} Alert */

const alerts = new List(byId("alerts"), (/** @type {Alert} */ alert) => alert.title, (first) => {
  const text = make("span");
  const element = make("p", "alert", make("strong", "", first.title), " ", text);
  element.dataset.tone = first.tone;
  return { element, update: (alert) => show(text, alert.text) };
});

/** @param {Model} model @returns {Alert[]} */
function alertsOf({ locked, status, statusAt, statusProblem, origins }) {
  if (statusProblem) {
    const age = status ? ` What you see is from ${clock(statusAt)}.` : "";
    return [{ tone: "bad", title: "No contact.", text: `${sentence(statusProblem)}${age} The page keeps trying.` }];
  }
  if (locked || !status) return [];
  /** @type {Alert[]} */
  const found = [];
  const { address, state, error } = status.upstream;
  const trouble = troubleOf(state);
  if (trouble) found.push({ tone: "bad", title: trouble.title, text: error.includes(address) || status.topology === "cluster" ? error : `${address}: ${error}` });
  const down = origins.filter((origin) => !origin.up).map((origin) => origin.name);
  if (down.length > 0) {
    found.push({ tone: "bad", title: "An origin is down.", text: `Nothing is loaded from ${down.join(" or ")}, or written back there.` });
  }
  if (status.fleet && !status.fleet.reachable) {
    const text = "A change made here applies at this sidecar now, and at the whole fleet once it is back in touch. An eviction stays here.";
    found.push({ tone: "warn", title: "Out of touch with the fleet.", text });
  }
  if (status.fleet?.awaiting_mode) {
    found.push({ tone: "warn", title: "Waiting for the fleet's mode.", text: "Until it is known, nothing is cached, merged or split. Switch to active to end the wait." });
  } else if (status.mode === "observe") {
    found.push({ tone: "warn", title: "Observe mode.", text: "This sidecar reports hot keys, but caches, merges and splits nothing." });
  }
  return found;
}

/** @param {Model} model */
export function showFrame(model) {
  const { status } = model;
  const before = document.body.dataset.state;
  const state = model.locked ? "locked" : model.statusProblem ? (status ? "stale" : "failed") : status ? "live" : "loading";
  document.body.dataset.state = state;
  if (state === "locked" && before !== "locked") {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    askForToken();
  }

  const found = alertsOf(model);
  alerts.update(found);
  const title = found[0] ? `${found[0].title.slice(0, -1)} · heatsink` : "heatsink";
  if (document.title !== title) document.title = title;

  byId("scope").hidden = model.locked || !status?.fleet;
  if (!status) return;
  for (const note of document.querySelectorAll("p.out-of-touch")) {
    if (note instanceof HTMLElement) note.hidden = status.fleet?.reachable ?? true;
  }
  const observing = status.mode === "observe";
  show(byId("identity"), `${status.listen.join(", ")} → ${status.upstream.address} · up ${duration(status.uptime_seconds)} · ${status.version}`);
  show(byId("mode"), status.mode, state !== "live" ? "none" : observing ? "warn" : "good");
  show(byId("switch-mode"), observing ? "Switch to active…" : "Switch to observe…");
}
