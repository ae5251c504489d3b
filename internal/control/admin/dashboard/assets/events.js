// The latest events, newest first. A kind that is not known here is shown by its name.

/** @import {Model} from "./model.js" */
/** @import {SidecarEvent, Tone} from "./types.js" */

import { keyLink, point, toKey, toRange } from "./address.js";
import { byId, List, make, show } from "./dom.js";
import { clock } from "./format.js";
import { keyId, namedIn } from "./keytext.js";
import { reaching, secondsOf } from "./range.js";

const BY_OPERATORS = ["pinned", "unpinned", "evicted", "prewarm", "overrides", "mode", "reload"];
/** @type {Map<string, Tone>} */
const TONES = new Map([["promoted", "warn"], ["alert", "bad"], ["alert_ended", "info"], ["webhook", "bad"]]);

/** @param {SidecarEvent} event @returns {Tone} */
function toneOf({ kind, detail }) {
  if (detail.startsWith("failed")) return "bad";
  return TONES.get(kind) ?? (BY_OPERATORS.includes(kind) ? "info" : "none");
}

// Ids start again with each process, so the time is part of an event's identity.
const list = new List(byId("events"), (/** @type {SidecarEvent & {live: boolean}} */ event) => `${event.id} ${event.time}`, (event) => {
  const time = Object.assign(make("time", "quiet"), { title: event.time });
  const kind = make("span", "badge");
  show(kind, event.kind.replaceAll("_", " "), toneOf(event));
  const [at, key] = [secondsOf(event.time), namedIn(event)];
  const link = key && keyLink(key);
  return {
    element: make("li", "", time, kind, make("span", "", ...(link ? [link, " "] : []), make("span", "quiet", event.detail))),
    update({ live }) {
      show(time, clock(at));
      // A key's live page has only the last minute.
      if (link) point(link, { ...toKey(key), ...(live && at < secondsOf("1m") ? toRange(reaching(at)) : {}) });
    },
  };
});

/** A key's page has only its own. @param {Model} model */
export function showEvents({ events, view, findings }) {
  const page = findings.key.answer ?? view.key;
  const shown = events.filter((event) => {
    const key = namedIn(event);
    return !page || (key && keyId(key) === keyId(page));
  });
  list.update(shown.reverse().map((event) => ({ ...event, live: !view.range })));
  byId("events").hidden = shown.length === 0;
  show(byId("events-empty"), shown.length > 0 ? "" : page ? "None of the latest is about this key." : "Nothing has happened since the sidecar started.");
}
