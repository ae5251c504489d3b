// Keeps the model up to date. Events are polled like the rest: EventSource cannot
// send the token, and a stream in each tab would use up the six connections that
// a browser gives a host.

/** @import {Model} from "./model.js" */

import * as api from "./api.js";
import { messageOf } from "./format.js";
import { keyId } from "./keytext.js";
import { isSilent } from "./peers.js";
import { Poller } from "./poller.js";
import { MAX_KEYS } from "./ranking.js";

const PAUSE_MS = 1000;
const MAX_EVENTS = 100;

const now = () => Date.now() / 1000;

/** Reports whether a failure is the whole sidecar's, which the status poller tells of. @param {unknown} error */
const isGeneral = (error) => error instanceof api.ApiError && (error.status === 0 || error.status === 401);

/**
 * @param {Model} model
 * @param {() => void} changed Called after each change to the model.
 * @returns {() => void} Starts the feeds, or makes them ask again at once.
 */
export function makeFeeds(model, changed) {
  let detailed = false;

  /**
   * @template T
   * @param {number} pauseMs @param {() => Promise<T>} ask @param {(answer: T) => void} use @param {(error: unknown) => void} [failed]
   */
  function poll(pauseMs, ask, use, failed = () => {}) {
    return new Poller(pauseMs, ask, (answer) => (use(answer), changed()), (error) => (failed(error), changed()));
  }

  const status = poll(PAUSE_MS, api.status, (answer) => {
    model.status = answer;
    model.statusAt = new Date();
    model.statusProblem = "";
    model.locked = false;
    model.meter.read(answer, now());
    model.timelines.local.add(now(), model.meter.rates);
    if (!answer.fleet && model.scope === "fleet") {
      model.scope = "local";
      model.forgetKeys();
    }
    wantDetails(!document.hidden);
  }, (error) => {
    model.locked = error instanceof api.ApiError && error.status === 401;
    model.statusProblem = model.locked ? "" : messageOf(error);
    model.meter.reset();
    model.timelines.local.add(now());
    model.timelines.fleet.add(now());
    wantDetails(false);
    if (model.locked) status.stop();
  });

  const keys = poll(PAUSE_MS, () => api.hotKeys(model.scope, model.by, MAX_KEYS), (answer) => {
    model.ranking.update(answer.keys, model.by, now());
    model.keysKnown = true;
    model.keysProblem = "";
  }, (error) => {
    // A wait for the fleet's Redis can outlast ours while the sidecar itself is well.
    if (!isGeneral(error) || model.scope === "fleet") model.forgetKeys(messageOf(error));
  });

  const peers = poll(PAUSE_MS, async () => (model.status?.fleet ? (await api.peers()).peers : []), (answer) => {
    model.peers = answer;
    model.peersProblem = "";
    const heard = answer.filter((peer) => !isSilent(peer, answer.length));
    const sum = (/** @type {"commands_per_sec" | "sent_per_sec"} */ rate) => heard.reduce((n, peer) => n + peer[rate], 0);
    model.timelines.fleet.add(now(), { clients: sum("commands_per_sec"), redis: sum("sent_per_sec") });
  }, (error) => {
    model.peersProblem = messageOf(error);
    model.timelines.fleet.add(now());
  });

  // These are read from the sidecar's memory, so they fail only when the status does.
  const events = poll(PAUSE_MS, () => api.events(MAX_EVENTS), (answer) => (model.events = answer.events));
  const origins = poll(2 * PAUSE_MS, api.origins, (answer) => (model.origins = answer.origins));
  const controls = poll(2 * PAUSE_MS, () => Promise.all([api.pins(), api.prewarmed(), api.rules()]), ([{ pins }, { held }, rules]) => {
    model.pins = new Map(pins.map((pin) => [keyId(pin), pin]));
    model.prewarmed = held;
    model.rules = rules;
  });

  /** Details are asked for only while the sidecar answers and someone can see them. @param {boolean} wanted */
  function wantDetails(wanted) {
    if (wanted === detailed) return;
    detailed = wanted;
    for (const poller of [keys, peers, events, origins, controls]) {
      if (wanted) poller.start();
      else poller.stop();
    }
  }

  return () => {
    wantDetails(false); // an answer that is under way may be to another question
    status.start();
  };
}
