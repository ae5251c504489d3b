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
const view = new URLSearchParams(location.hash.slice(1));

/** @param {"scope" | "by"} name Of a group of radio buttons. @param {(value: string) => void} choose */
function setUpChoice(name, choose) {
  for (const radio of byId(name).querySelectorAll("input")) {
    radio.checked = radio.value === view.get(name) || radio.defaultChecked;
    if (radio.checked) choose(radio.value);
    radio.onchange = () => {
      choose(radio.value);
      view.set(name, radio.value);
      history.replaceState(null, "", `#${view}`);
      refresh();
    };
  }
}

setUpChoice("by", (by) => (model.by = /** @type {Measure} */ (by)));
setUpChoice("scope", (scope) => {
  model.scope = /** @type {Scope} */ (scope);
  model.forgetKeys();
});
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
refresh();
