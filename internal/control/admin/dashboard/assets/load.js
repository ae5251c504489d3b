// The load panel: what clients send against what reaches Redis, as figures and a chart.

/** @import {Moment} from "./curve.js" */
/** @import {Model} from "./model.js" */

import { makeChart } from "./chart.js";
import { liveCurve, momentOf, pastCurve } from "./curve.js";
import { byId, show } from "./dom.js";
import { clock, count, keptShare, sentence } from "./format.js";
import { between, endsOf, secondsOf } from "./range.js";
import { goToRange } from "./viewbar.js";

/** @type {Moment | undefined} Whose figures show while nothing is pointed at. */
let usual;

const chart = makeChart(byId("chart"), showFigures, (from, to) => goToRange(between(from, to)));

/** @param {Moment} moment @param {boolean} pointed */
function when({ at, period }, pointed) {
  if (!period) return pointed ? ` at ${clock(at)}` : "";
  const length = { 60: "minute", 3600: "hour" }[period.seconds] ?? `${period.seconds} s`;
  return ` in the ${pointed ? "" : "busiest "}${length} from ${clock(secondsOf(period.time))}`;
}

function showFigures() {
  const pointed = chart.pointed();
  const moment = pointed ?? usual;
  const figure = (/** @type {number | undefined} */ n) => (n === undefined ? "–" : count(n));
  show(byId("load-moment"), "commands a second" + (moment ? when(moment, pointed !== undefined) : ""));
  show(byId("load-clients"), figure(moment?.clients));
  show(byId("load-redis"), figure(moment?.redis));
  show(byId("load-kept"), keptShare(moment?.clients, moment?.redis));
  show(byId("load-peak"), figure(moment?.peak ?? moment?.clients));
}

/** @param {Model} model */
export function showLoad({ view: { scope, range, key }, timelines, findings }) {
  const { answer, problem } = key ? findings.key : findings.timeline;
  if (key || range) {
    const periods = answer?.timeline ?? [];
    const busiest = periods.toSorted((x, y) => y.peak_ops_per_sec - x.peak_ops_per_sec)[0];
    usual = busiest && momentOf(busiest);
    chart.draw(answer ? pastCurve(periods, endsOf(range ?? { since: "1m" })) : []);
  } else {
    const curve = liveCurve(timelines[scope], findings.opening ?? []);
    const latest = curve.at(-1);
    usual = latest && !latest.period ? { ...latest, peak: Math.max(...curve.map((moment) => moment.peak ?? moment.clients ?? 0)) } : undefined;
    chart.draw(curve);
  }
  show(byId("load-title"), `Load${key ? " of this key" : ""}${scope === "fleet" ? (key ? " in the fleet" : " of the fleet") : ""}`);
  show(byId("load-problem"), sentence(problem));
  showFigures();
}

export const recolourChart = chart.recolour;
