// The load panel: what clients send against what reaches Redis, as figures and a chart.

/** @import {Timeline} from "./timeline.js" */

import uPlot from "./uplot/uPlot.esm.js";
import { byId, show } from "./dom.js";
import { clock, compact, count, percent } from "./format.js";

/** The chart starts this wide and grows with its timeline. */
const LEAST_SECONDS = 30;

/** How long the moment that a finger has tapped stays. */
const TAP_MS = 3000;

const frame = byId("chart");
/** @type {Timeline | undefined} */
let shown;

// A canvas cannot use CSS's colours, so each draw reads them off the page.
const colourOf = (/** @type {string} */ id) => getComputedStyle(byId(id)).color;
const gridColour = () => getComputedStyle(byId("load")).borderTopColor;

/** @param {string} legendId @param {number} opacity @returns {uPlot.Series} */
function series(legendId, opacity) {
  const fill = () => colourOf(legendId).replace("rgb(", "rgba(").replace(")", `, ${opacity})`);
  return { stroke: () => colourOf(legendId), fill, width: 2, points: { show: false } };
}

/** @type {uPlot.Axis} */
const axis = { stroke: () => colourOf("load-moment"), font: `11px ${getComputedStyle(frame).fontFamily}`, ticks: { show: false } };

const chart = new uPlot(
  {
    width: 0,
    height: 0,
    padding: [8, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - LEAST_SECONDS), last] },
      y: { range: (_, __, top) => [0, Math.max(top ?? 0, 10) * 1.1] },
    },
    series: [{}, series("clients-colour", 0.12), series("redis-colour", 0.25)],
    axes: [
      { ...axis, size: 24, space: 90, grid: { show: false }, values: (_, times) => times.map((t) => clock(new Date(t * 1000))) },
      { ...axis, size: 44, space: 28, grid: { stroke: gridColour, width: 1 }, values: (_, rates) => rates.map(compact) },
    ],
    hooks: { setCursor: [showFigures] },
  },
  [[], [], []],
  frame,
);
new ResizeObserver(() => chart.setSize({ width: frame.clientWidth, height: frame.clientHeight })).observe(frame);

// A finger never leaves the chart as a mouse does.
let tapTimer = 0;
frame.onpointerdown = (event) => {
  clearTimeout(tapTimer);
  if (event.pointerType !== "mouse") tapTimer = setTimeout(() => chart.setCursor({ left: -10, top: -10 }), TAP_MS);
};

/** Shows the figures of the moment under the pointer, or else the latest. @param {uPlot} plot */
function showFigures(plot) {
  const pointed = plot.cursor.idx ?? undefined;
  const clients = shown?.clients.at(pointed ?? -1) ?? undefined;
  const redis = shown?.redis.at(pointed ?? -1) ?? undefined;
  const time = pointed === undefined ? undefined : shown?.times[pointed];
  show(byId("load-moment"), "commands a second" + (time ? ` at ${clock(new Date(time * 1000))}` : ""));
  show(byId("load-clients"), clients === undefined ? "–" : count(clients));
  show(byId("load-redis"), redis === undefined ? "–" : count(redis));
  show(byId("load-kept"), clients && redis !== undefined ? percent(Math.max(1 - redis / clients, 0)) : "–");
}

/** @param {string} title @param {Timeline} timeline */
export function showLoad(title, timeline) {
  shown = timeline;
  show(byId("load-title"), title);
  chart.setData([timeline.times, timeline.clients, timeline.redis]);
  showFigures(chart);
}

export const recolourChart = () => chart.redraw(false);
