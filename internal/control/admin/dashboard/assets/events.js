// The latest events, newest first. A kind that is not known here is shown by its name.

/** @import {Model} from "./model.js" */
/** @import {SidecarEvent, Tone} from "./types.js" */

import { byId, List, make, show } from "./dom.js";
import { clock } from "./format.js";
import { keyLabel } from "./keytext.js";

const BY_OPERATORS = ["pinned", "unpinned", "evicted", "prewarm", "overrides", "mode", "reload"];

/** @param {SidecarEvent} event @returns {Tone} */
function toneOf({ kind, detail }) {
  if (detail.startsWith("failed")) return "bad";
  return kind === "promoted" ? "warn" : BY_OPERATORS.includes(kind) ? "info" : "none";
}

// Ids start again with each process, so the time is part of an event's identity.
const list = new List(byId("events"), (/** @type {SidecarEvent} */ event) => `${event.id} ${event.time}`, (event) => {
  const time = Object.assign(make("time", "quiet"), { title: event.time });
  const kind = make("span", "badge");
  show(kind, event.kind.replaceAll("_", " "), toneOf(event));
  const what = make("span");
  if (event.key !== undefined) what.append(make("span", "key", keyLabel({ ...event, key: event.key, db: event.db ?? 0 })), " ");
  what.append(make("span", "quiet", event.detail));
  const date = new Date(event.time);
  return { element: make("li", "", time, kind, what), update: () => show(time, clock(date)) };
});

/** @param {Model} model */
export function showEvents({ events }) {
  list.update(events.toReversed());
  byId("events").hidden = events.length === 0;
  byId("events-empty").hidden = events.length > 0;
}
