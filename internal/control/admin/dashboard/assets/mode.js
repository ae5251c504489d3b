// The dialog that confirms a switch of mode.

/** @import {Model} from "./model.js" */

import { openDialog } from "./actions.js";
import * as api from "./api.js";
import { byId, show } from "./dom.js";
import { count, plural } from "./format.js";

/** Offers the mode that is not in force. @param {Model} model */
export function askToSwitch({ status, timelines }) {
  const mode = status?.mode === "observe" ? "active" : "observe";
  // A sidecar that is out of touch still switches its fleet, later. It knows neither its size nor its load.
  const fleet = status?.fleet;
  const whom = fleet ? `fleet ${fleet.name} (${fleet.reachable ? plural(fleet.peers, "sidecar") : "every sidecar"})` : "this sidecar";
  const timeline = fleet?.reachable ? timelines.fleet : timelines.local;
  const whose = fleet && !fleet.reachable ? " from this sidecar alone" : "";
  const [clients, redis] = [timeline.clients.at(-1) ?? 0, timeline.redis.at(-1) ?? 0];

  show(byId("mode-title"), `Switch ${whom} to ${mode}?`);
  show(byId("mode-effect"), mode === "observe"
    ? "Split keys are folded and every cached reply is dropped. From then on keys are counted, but nothing is cached, merged or split."
    : "Hot keys will be cached, merged and split, as their rules allow.");
  show(byId("mode-load"), mode === "observe" && clients > redis
    ? `Redis will get about ${count(clients)} commands a second${whose}, up from ${count(redis)}.`
    : "");
  show(byId("confirm-mode"), `Switch to ${mode}`);
  openDialog("mode-dialog", async () => ({ ...(await api.setMode(mode)), said: `The mode is now ${mode}.` }));
}
