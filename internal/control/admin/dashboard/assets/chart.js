// The chart of the load. It knows how to draw a curve, and nothing of where that comes from.

/** @import {Moment} from "./curve.js" */

import uPlot from "./uplot/uPlot.esm.js";
import { byId } from "./dom.js";
import { clock, compact } from "./format.js";

/** The chart is at least this wide. */
const LEAST_SECONDS = 30;
/** How long the moment that a finger has tapped stays. */
const TAP_MS = 3000;
/** A shorter drag is a click. */
const LEAST_DRAG_PIXELS = 6;
const HALF_LABEL_PIXELS = 28;

// A canvas cannot use CSS's colours, so each draw reads them off the page.
const colourOf = (/** @type {string} */ id) => getComputedStyle(byId(id)).color;
const gridColour = () => getComputedStyle(byId("load")).borderTopColor;

/** @param {string} legendId @param {number} opacity @param {number} width @returns {uPlot.Series} */
function series(legendId, opacity, width) {
  const fill = () => colourOf(legendId).replace("rgb(", "rgba(").replace(")", `, ${opacity})`);
  return { stroke: () => colourOf(legendId), fill, width, points: { show: false } };
}

/** Reports whether a time's label would be whole, and not cut by the right edge. @param {uPlot} plot @param {number} at */
const fits = (plot, at) => plot.width - plot.valToPos(at, "x", true) / uPlot.pxRatio >= HALF_LABEL_PIXELS;

/** @param {HTMLElement} frame @param {() => void} moved Called when the pointer has. @param {(from: number, to: number) => void} dragged */
export function makeChart(frame, moved, dragged) {
  /** @type {Moment[]} */
  let shown = [];
  /** @type {uPlot.Axis} */
  const axis = { stroke: () => colourOf("load-moment"), font: `11px ${getComputedStyle(frame).fontFamily}`, ticks: { show: false } };

  /** @param {uPlot} plot */
  function selected(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width >= LEAST_DRAG_PIXELS && shown.length > 0) dragged(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  const chart = new uPlot(
    {
      width: 0,
      height: 0,
      padding: [8, 4, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: true, y: false, setScale: false }, points: { show: false } },
      scales: {
        x: { range: (_, first, last) => [Math.min(first, last - LEAST_SECONDS), last] },
        y: { range: (_, __, top) => [0, Math.max(top ?? 0, 10) * 1.1] },
      },
      series: [{}, series("peak-colour", 0.1, 1.5), series("clients-colour", 0.12, 2), series("redis-colour", 0.25, 2)],
      axes: [
        { ...axis, size: 24, space: 90, grid: { show: false }, values: (plot, times) => times.map((at) => (fits(plot, at) ? clock(at) : "")) },
        { ...axis, size: 44, space: 28, grid: { stroke: gridColour, width: 1 }, values: (_, rates) => rates.map(compact) },
      ],
      hooks: { setCursor: [moved], setSelect: [selected] },
    },
    [[], [], [], []],
    frame,
  );
  new ResizeObserver(() => chart.setSize({ width: frame.clientWidth, height: frame.clientHeight })).observe(frame);

  // A finger never leaves the chart as a mouse does.
  let tapTimer = 0;
  frame.onpointerdown = (event) => {
    clearTimeout(tapTimer);
    if (event.pointerType !== "mouse") tapTimer = setTimeout(() => chart.setCursor({ left: -10, top: -10 }), TAP_MS);
  };

  return {
    /** @param {Moment[]} curve */
    draw(curve) {
      shown = curve;
      const column = (/** @type {"peak" | "clients" | "redis"} */ name) => curve.map((moment) => moment[name] ?? null);
      chart.setData([curve.map((moment) => moment.at), column("peak"), column("clients"), column("redis")]);
    },
    /** Returns the moment under the pointer. */
    pointed: () => shown[chart.cursor.idx ?? -1],
    recolour: () => chart.redraw(false),
  };
}
