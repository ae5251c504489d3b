// Keeps the model up to date. Events are polled like the rest: EventSource cannot
// send the token, and a stream in each tab would use up the six connections that
// a browser gives a host.

/** @import {View} from "./address.js" */
/** @import {Asked, Model} from "./model.js" */

import * as api from "./api.js";
import { MAX_BIG_KEYS } from "./bigkeys.js";
import { MAX_FAMILIES } from "./families.js";
import { messageOf } from "./format.js";
import { keyId } from "./keytext.js";
import { isSilent } from "./peers.js";
import { Poller } from "./poller.js";
import { now, secondsOf } from "./range.js";
import { keysAskedFor } from "./ranking.js";

const PAUSE_MS = 1000;
const MAX_EVENTS = 100;

/** The history of a range costs the sidecar more, the longer that is. @param {View} view */
const historyPauseMs = ({ range }) => (!range ? 3000 : now() - secondsOf(range.since) < 7200 ? 30_000 : 60_000);

/** Reports whether a failure is the whole sidecar's, which the status poller tells of. @param {unknown} error */
const isGeneral = (error) => error instanceof api.ApiError && (error.status === 0 || error.status === 401);

/**
 * @param {Model} model
 * @param {() => void} changed Called after each change to the model.
 * @returns {() => void} Starts the feeds, or makes them ask again at once.
 */
export function makeFeeds(model, changed) {
  /** @type {{stop: () => void}[]} The pollers that run besides the status's. */
  let details = [];

  /**
   * @template T
   * @param {number} pauseMs @param {() => Promise<T>} ask @param {(answer: T) => void} use @param {(error: unknown) => void} [failed]
   */
  function poll(pauseMs, ask, use, failed = () => {}) {
    return new Poller(pauseMs, ask, (answer) => (use(answer), changed()), (error) => (failed(error), changed()));
  }

  const status = poll(PAUSE_MS, api.status, (answer) => {
    model.status = answer;
    model.statusAt = now();
    model.statusProblem = "";
    model.locked = false;
    model.meter.read(answer, now());
    model.timelines.local.add(now(), model.meter.rates);
    if (!answer.fleet && model.view.scope === "fleet") {
      model.look({ ...model.view, scope: "local" });
      wantDetails(false);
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

  /** @param {View} view */
  function pollKeys(view) {
    return poll(view.range ? historyPauseMs(view) : PAUSE_MS, () => api.hotKeys(view, keysAskedFor(view.range)), (answer) => {
      model.ranking.update(answer.keys, view.by, now());
      model.keysKnown = true;
      model.keysProblem = "";
    }, (error) => {
      // A wait for the fleet's Redis, or for the history, can outlast ours while the sidecar itself is well.
      if (!isGeneral(error) || view.scope === "fleet" || !model.keysKnown) model.forgetKeys(messageOf(error));
    });
  }

  /** @template T @param {Asked<T>} into @param {View} view @param {(view: View) => Promise<T>} ask @param {(answer: T) => void} [also] */
  function pollHistory(into, view, ask, also) {
    return poll(historyPauseMs(view), () => ask(view), (answer) => {
      Object.assign(into, { answer, problem: "" });
      also?.(answer);
    }, (error) => {
      if (!isGeneral(error) || view.scope === "fleet" || !into.answer) Object.assign(into, { answer: undefined, problem: messageOf(error) });
    });
  }

  /** Each of these is bound to the present view, and is dropped with it. */
  function pollersOfView() {
    const { view, view: { key, range }, findings } = model;
    if (key) return [pollHistory(findings.key, view, (v) => api.keyDetails(v, key)), ...(range ? [] : [pollKeys(view)])];
    return [
      pollKeys(view),
      pollHistory(findings.timeline, { ...view, range: range ?? { since: "1h" } }, api.timeline, (answer) => (findings.opening ??= answer.timeline)),
      pollHistory(findings.families, view, (v) => api.families(v, MAX_FAMILIES)),
      pollHistory(findings.bigKeys, view, (v) => api.bigKeys(v, MAX_BIG_KEYS)),
      pollHistory(findings.advice, view, api.advice),
    ];
  }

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
    if (!wanted) {
      for (const poller of details.splice(0)) poller.stop();
    } else if (details.length === 0) {
      const pollers = [peers, events, origins, controls, ...pollersOfView()];
      for (const poller of pollers) poller.start();
      details = pollers;
    }
  }

  return () => {
    wantDetails(false); // an answer that is under way may be to another question
    status.start();
  };
}
