// Wires the page: feeds fill the model, panels show it, and controls change the
// sidecar or what is asked of it.

/** @import {Measure, Scope} from "./types.js" */

import { changes } from "./actions.js";
import { byId } from "./dom.js";
import { showEvents } from "./events.js";
import { makeFeeds } from "./feeds.js";
import { showFigures } from "./figures.js";
import { showFrame } from "./frame.js";
import { showHeadline } from "./headline.js";
import { showHealth } from "./health.js";
import { showInForce } from "./inforce.js";
import { showKeys } from "./keys.js";
import { recolourChart, showLoad } from "./load.js";
import { askToSwitch } from "./mode.js";
import { Model } from "./model.js";
import { editOverrides } from "./overrides.js";
import { showPeers } from "./peers.js";
import { askToPin } from "./pin.js";
import { ignoreRepeatedPresses } from "./presses.js";
import { askToPrewarm } from "./prewarm.js";
import { setUpTheme } from "./theme.js";
import { setUpToken } from "./token.js";

const model = new Model();
let drawPending = false;

/** Draws once for all the changes of a frame, and not at all in a hidden tab. */
function changed() {
  showFrame(model); // the title shows in a hidden tab too
  if (drawPending) return;
  drawPending = true;
  requestAnimationFrame(() => {
    drawPending = false;
    showLoad(model.scope === "fleet" ? "Load of the fleet" : "Load", model.timelines[model.scope]);
    for (const panel of [showHeadline, showKeys, showHealth, showInForce, showEvents, showPeers, showFigures]) panel(model);
  });
}

const refresh = makeFeeds(model, changed);

/** The address holds the view, so that it can be shared and survives a reload. */
const view = () => new URLSearchParams(location.hash.slice(1));

/** Checks the radio button that the address names, or else the default. @param {"scope" | "by"} name Of a group. */
function chosen(name) {
  const radios = [...byId(name).querySelectorAll("input")];
  const radio = radios.find((r) => r.value === view().get(name)) ?? radios.find((r) => r.defaultChecked);
  if (radio) radio.checked = true;
  return radio?.value;
}

function followAddress() {
  model.by = /** @type {Measure} */ (chosen("by"));
  const scope = /** @type {Scope} */ (chosen("scope"));
  if (scope !== model.scope) model.forgetKeys();
  model.scope = scope;
  if (!model.locked) refresh();
}

for (const radio of document.querySelectorAll("input[type=radio]")) {
  if (!(radio instanceof HTMLInputElement)) continue;
  radio.onchange = () => {
    const next = view();
    next.set(radio.name, radio.value);
    history.replaceState(null, "", `#${next}`);
    followAddress();
  };
}
window.onhashchange = followAddress;
ignoreRepeatedPresses();
setUpTheme(recolourChart);
setUpToken(() => {
  model.locked = false;
  model.status = undefined;
  changed();
  refresh();
});
byId("switch-mode").onclick = () => askToSwitch(model);
byId("open-pin").onclick = () => askToPin();
byId("open-prewarm").onclick = askToPrewarm;
byId("open-overrides").onclick = () => editOverrides();
changes.addEventListener("change", refresh);
document.addEventListener("visibilitychange", () => document.hidden || model.locked || refresh());
followAddress();
