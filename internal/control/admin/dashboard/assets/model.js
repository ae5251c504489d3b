// All that the page knows. The feeds write it, and the panels only read it.
// Nothing here grows with time: each part is replaced, or has a span.

/** @import {View} from "./address.js" */
/** @import {Advice, BigKey, Family, KeyDetails, Origin, Peer, Period, Pin, Rules, SidecarEvent, Status} from "./types.js" */

import { Meter } from "./meter.js";
import { Ranking } from "./ranking.js";
import { Timeline } from "./timeline.js";

/** @template T @typedef {{answer?: T, problem: string}} Asked It has neither while the first answer is awaited. */

/** What the sidecar's history says of one view. */
class Findings {
  /** @type {Asked<{timeline: Period[]}>} Of the range, or else of the last hour. It has at most a day's minutes. */
  timeline = { problem: "" };
  /** @type {Period[] | undefined} The first of those. A later one would put what the page has measured itself into the time before. */
  opening;
  /** @type {Asked<{families: Family[]}>} */
  families = { problem: "" };
  /** @type {Asked<{keys: BigKey[]}>} */
  bigKeys = { problem: "" };
  /** @type {Asked<{advice: Advice[]}>} */
  advice = { problem: "" };
  /** @type {Asked<KeyDetails>} */
  key = { problem: "" };
}

export class Model {
  /** @type {View} */
  view = { scope: "local", by: "ops" };

  /** The sidecar wants a token. */
  locked = false;
  /** @type {Status | undefined} The latest, which stays while the sidecar does not answer. */
  status;
  /** In seconds. */
  statusAt = 0;
  statusProblem = "";
  meter = new Meter();
  timelines = { local: new Timeline(), fleet: new Timeline() };

  ranking = new Ranking();
  keysKnown = false;
  keysProblem = "";
  findings = new Findings();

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

  /** Changes the view, and drops what was known only of the last one. @param {View} view */
  look(view) {
    const differs = (/** @type {keyof View} */ part) => JSON.stringify(view[part]) !== JSON.stringify(this.view[part]);
    const otherTraffic = differs("scope") || differs("range");
    if (otherTraffic || (view.range && differs("key"))) this.forgetKeys();
    if (otherTraffic || differs("key")) this.findings = new Findings();
    this.view = view;
  }

  /** @param {string} [problem] Why, if they could not be read. */
  forgetKeys(problem = "") {
    this.ranking = new Ranking();
    this.keysKnown = false;
    this.keysProblem = problem;
  }
}
