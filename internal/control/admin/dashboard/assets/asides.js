// What the live headline would hide: another key that Redis suffers from, and a spike that is over.

/** @import {Model} from "./model.js" */
/** @import {KeyReport} from "./types.js" */

import { point, toKey, toRange } from "./address.js";
import { byId, show } from "./dom.js";
import { clock, count, sentence } from "./format.js";
import { shortLabel } from "./keytext.js";
import { between, secondsOf } from "./range.js";
import { BUSY, measures } from "./ranking.js";
import { isOnlyWatched, isUnrelieved } from "./verdict.js";

/** The part of the load on Redis from which a second key is named. */
const NOTABLE_SHARE = 0.25;
/** A spike is so many times the top of the trend lines. Their latest rates would make it come and go with every lull. */
const SPIKE_FACTOR = 3;
/** How much of the time before and after a spike its links show. */
const AROUND_SECONDS = 300;

/** @param {KeyReport} key */
const sent = (key) => measures(key).ops * (1 - key.kept_off_redis);

/** @param {Model} model */
function showUnrelieved(model) {
  const [hottest, ...others] = model.ranking.notable().map((entry) => entry.report);
  const redis = model.timelines[model.view.scope].redis.at(-1) ?? Infinity;
  const worst = others.filter((key) => isUnrelieved(key) && sent(key) >= NOTABLE_SHARE * redis).sort((x, y) => sent(y) - sent(x))[0];
  byId("unrelieved").hidden = !worst || !hottest || isUnrelieved(hottest) || isOnlyWatched(model) || model.view.range !== undefined;
  if (!worst) return;
  show(byId("unrelieved-key"), shortLabel(worst));
  point(byId("unrelieved-key"), toKey(worst));
  show(byId("unrelieved-load"), `sends Redis ${count(sent(worst))} commands a second. ${sentence(worst.reason)}`);
}

/** @param {Model} model */
function showSpike({ view, findings, ranking, keysKnown }) {
  const spikes = findings.timeline.answer?.timeline.flatMap((period) => period.busiest ?? []) ?? [];
  const spike = spikes.sort((x, y) => y.peak_ops_per_sec - x.peak_ops_per_sec)[0];
  const present = Math.max(0, ...ranking.listed().flatMap((entry) => entry.trend.map((moment) => moment.ops)));
  byId("spike").hidden = !spike || !keysKnown || view.range !== undefined || spike.peak_ops_per_sec < Math.max(BUSY.ops, SPIKE_FACTOR * present);
  if (!spike) return;
  const at = secondsOf(spike.peak_at);
  const around = toRange(between(at - AROUND_SECONDS, at + AROUND_SECONDS));
  show(byId("spike-key"), shortLabel(spike));
  point(byId("spike-key"), { ...toKey(spike), ...around });
  show(byId("spike-peak"), `peaked at ${count(spike.peak_ops_per_sec)} commands a second at ${clock(at)}.`);
  point(byId("spike-time"), around);
}

/** @param {Model} model */
export function showAsides(model) {
  showUnrelieved(model);
  showSpike(model);
}
