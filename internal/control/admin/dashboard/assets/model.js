// All that the page knows. The feeds write it, and the panels only read it.
// Nothing here grows with time: each part is replaced, or has a span.

/** @import {Measure, Origin, Peer, Pin, Rules, Scope, SidecarEvent, Status} from "./types.js" */

import { Meter } from "./meter.js";
import { Ranking } from "./ranking.js";
import { Timeline } from "./timeline.js";

export class Model {
  /** @type {Scope} */
  scope = "local";
  /** @type {Measure} */
  by = "ops";

  /** The sidecar wants a token. */
  locked = false;
  /** @type {Status | undefined} The latest, which stays while the sidecar does not answer. */
  status;
  statusAt = new Date();
  statusProblem = "";
  meter = new Meter();
  timelines = { local: new Timeline(), fleet: new Timeline() };

  ranking = new Ranking();
  keysKnown = false;
  keysProblem = "";

  /** @type {Peer[]} */
  peers = [];
  peersProblem = "";
  /** @type {Origin[]} */
  origins = [];

  /** @type {Map<string, Pin>} By keyId. */
  pins = new Map();
  prewarmed = 0;
  /** @type {Rules | undefined} */
  rules;
  /** @type {SidecarEvent[]} Oldest first. */
  events = [];

  /** @param {string} [problem] Why, if they could not be read. */
  forgetKeys(problem = "") {
    this.ranking = new Ranking();
    this.keysKnown = false;
    this.keysProblem = problem;
  }
}
