// What operators have set by hand and is still in force, each with the way to undo it.

/** @import {Model} from "./model.js" */
/** @import {Key} from "./types.js" */

import { endPrewarm, unpin } from "./actions.js";
import { keyLink } from "./address.js";
import { button, byId, List, make, show } from "./dom.js";
import { clock, plural } from "./format.js";
import { keyLabel } from "./keytext.js";
import { editOverrides, overrideEffect } from "./overrides.js";

/** @typedef {{id: string, kind: string, name: string, key?: Key, detail: string, label: string, press: () => void}} Item */

const list = new List(byId("in-force"), (/** @type {Item} */ item) => item.id, (first) => {
  const [name, detail, undo] = [first.key ? keyLink(first.key) : make("span", "key"), make("span", "quiet"), button(first.label, first.press)];
  return {
    element: make("li", "", make("span", "badge", first.kind), make("span", "what", name, detail), undo),
    update(item) {
      show(name, item.name);
      show(detail, item.detail);
      undo.setAttribute("aria-label", `${item.label} ${item.name}`);
    },
  };
});

/** @param {Model} model */
export function showInForce({ rules, prewarmed, pins }) {
  /** @type {Item[]} */
  const items = (rules?.overrides ?? []).map(({ matches, ...override }, i) => {
    const detail = `${overrideEffect(override)} · ${plural(matches, "match", "matches")}`;
    return { id: `override ${i}`, kind: "override", name: override.match, detail, label: "Edit…", press: () => editOverrides() };
  });
  if (prewarmed > 0) {
    items.push({ id: "prewarm", kind: "prewarm", name: plural(prewarmed, "key"), detail: "held hot", label: "Release", press: endPrewarm });
  }
  for (const [id, pin] of pins) {
    const detail = `until ${pin.expires_at ? clock(Math.round(Date.parse(pin.expires_at) / 1000)) : "removed"}`;
    items.push({ id: `pin ${id}`, kind: "pin", name: keyLabel(pin), key: pin, detail, label: "Unpin", press: () => unpin(pin) });
  }
  list.update(items);
  byId("in-force-empty").hidden = items.length > 0;
}
