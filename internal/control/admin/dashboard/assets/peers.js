// The sidecars of the fleet, and what is odd about any of them.

/** @import {Model} from "./model.js" */
/** @import {Peer} from "./types.js" */

import { byId, figureCell, List, make, show } from "./dom.js";
import { count, duration, keptShare, plural, sentence } from "./format.js";

/** Those with something odd come first, so the cut hides only healthy ones. */
const MAX_ROWS = 50;

/** Reports whether a peer has missed several beats. A fleet makes 200 a second at most. @param {Peer} peer @param {number} fleetSize */
export const isSilent = (peer, fleetSize) => peer.silent_seconds > 3 * Math.max(fleetSize / 200, 1);

/** @param {Peer} peer @param {Peer} self @param {number} fleetSize */
function oddities(peer, self, fleetSize) {
  return [
    isSilent(peer, fleetSize) && `silent for ${duration(peer.silent_seconds)}`,
    peer.mode !== self.mode && `in ${peer.mode} mode`,
    peer.rules_digest !== self.rules_digest && "other rules",
    peer.version !== self.version && `version ${peer.version}`,
  ].filter(Boolean).join(", ");
}

const list = new List(byId("peers"), (/** @type {Peer & {odd: string}} */ peer) => peer.id, (first) => {
  const health = make("span", "badge");
  const [received, sent, kept] = [figureCell("From clients"), figureCell("Reaching Redis"), figureCell("Kept off Redis")];
  const [clients, hot, up] = [figureCell("Clients"), figureCell("Hot keys"), figureCell("Up")];
  const name = make("th", "name", make("div", "", make("span", "key", first.id), make("span", "tag", first.self ? "this one" : "")));
  return {
    element: make("tr", "", name, make("td", "action", health), received, sent, kept, clients, hot, up),
    update(peer) {
      show(health, peer.odd || "in step", peer.odd ? "warn" : "good");
      show(received, `${count(peer.commands_per_sec)}/s`);
      show(sent, `${count(peer.sent_per_sec)}/s`);
      show(kept, keptShare(peer.commands_per_sec, peer.sent_per_sec));
      show(clients, count(peer.clients));
      show(hot, count(peer.hot_keys));
      show(up, duration(peer.uptime_seconds));
    },
  };
});

/** @param {Model} model */
export function showPeers({ status, peers, peersProblem }) {
  const self = peers.find((peer) => peer.self);
  const judged = peers.map((peer) => ({ ...peer, odd: oddities(peer, self ?? peer, peers.length) }));
  judged.sort((x, y) => Number(y.self) - Number(x.self) || Number(y.odd !== "") - Number(x.odd !== ""));
  byId("fleet").hidden = !status?.fleet;
  show(byId("peers-title"), peers.length > MAX_ROWS ? `Peers: ${MAX_ROWS} of ${plural(peers.length, "sidecar")}` : "Peers");
  show(byId("peers-problem"), sentence(peersProblem));
  list.update(peersProblem ? [] : judged.slice(0, MAX_ROWS));
}
