// Wires the page: feeds fill the model, panels show it, and controls change the
// sidecar or what is asked of it.

import { changes } from "./actions.js";
import { currentView, renewLinks } from "./address.js";
import { showAdvice } from "./advice.js";
import { showAsides } from "./asides.js";
import { showBigKeys } from "./bigkeys.js";
import { byId } from "./dom.js";
import { showEvents } from "./events.js";
import { showFamilies } from "./families.js";
import { makeFeeds } from "./feeds.js";
import { showFigures } from "./figures.js";
import { showFrame } from "./frame.js";
import { showHeadline } from "./headline.js";
import { showHealth } from "./health.js";
import { showInForce } from "./inforce.js";
import { showKeyPage } from "./keypage.js";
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
import { setUpViewBar, showViewBar } from "./viewbar.js";

const PANELS = [
  showViewBar, showHeadline, showAsides, showLoad, showKeys, showFamilies, showBigKeys, showKeyPage, showAdvice,
  showHealth, showInForce, showEvents, showPeers, showFigures,
];

const model = new Model();
let drawPending = false;

/** Draws once for all the changes of a frame, and not at all in a hidden tab. */
function changed() {
  showFrame(model); // the title shows in a hidden tab too
  if (drawPending) return;
  drawPending = true;
  requestAnimationFrame(() => {
    drawPending = false;
    for (const panel of PANELS) panel(model);
  });
}

const refresh = makeFeeds(model, changed);

function followAddress() {
  const view = currentView();
  const otherPage = JSON.stringify(view.key) !== JSON.stringify(model.view.key);
  model.look(view);
  renewLinks();
  changed();
  if (!model.locked) refresh();
  if (otherPage) {
    byId("headline-title").focus({ preventScroll: true }); // the link that had the focus is gone
    scrollTo(0, 0);
  }
}

window.onhashchange = followAddress;
setUpViewBar(followAddress);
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
document.addEventListener("visibilitychange", () => model.locked || refresh());
followAddress();
