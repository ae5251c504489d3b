// The buttons under the headline.

/** @import {Model} from "./model.js" */
/** @import {Key} from "./types.js" */
/** @import {Offer} from "./verdict.js" */

import { evict, unpin } from "./actions.js";
import { button, byId, List } from "./dom.js";
import { keyId } from "./keytext.js";
import { askToSwitch } from "./mode.js";
import { editOverrides } from "./overrides.js";
import { askToPin } from "./pin.js";
import { askToPrewarm } from "./prewarm.js";

/** @typedef {{offer: Offer, key?: Key, model: Model}} Item */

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
    families: ["Show the families", () => byId("families-title").focus()],
    "pin key": ["Pin…", () => askToPin(key)],
    unpin: ["Unpin", () => key && unpin(key)],
    override: ["Override…", () => editOverrides(key)],
  };
  const element = button(...offers[offer]);
  element.classList.toggle("primary", offer === "activate");
  return { element, update() {} };
}

/** @param {Offer[]} offers @param {Key | undefined} key @param {Model} model */
export function showOffers(offers, key, model) {
  buttons.update(offers.map((offer) => ({ offer, key, model })));
}
