// A key's trend line. It is a bare SVG path, since a list can have a hundred.

/** @import {Entry} from "./ranking.js" */
/** @import {Measure} from "./types.js" */

const SVG = "http://www.w3.org/2000/svg";
const WIDTH = 120;
const HEIGHT = 24;

export function makeTrend() {
  const element = document.createElementNS(SVG, "svg");
  const [area, line] = [document.createElementNS(SVG, "path"), document.createElementNS(SVG, "path")];
  element.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
  element.setAttribute("preserveAspectRatio", "none");
  element.setAttribute("aria-hidden", "true");
  area.classList.add("area");
  line.classList.add("line");
  element.append(area, line);

  /** Draws from zero to a little above the key's own peak. @param {Entry["trend"]} trend @param {Measure} by @param {number} seconds */
  function draw(trend, by, seconds) {
    const now = trend.at(-1)?.at ?? 0;
    const top = 1.2 * Math.max(...trend.map((point) => point[by]), 1);
    const x = (/** @type {number} */ at) => (WIDTH * (1 - (now - at) / seconds)).toFixed(1);
    const points = trend.map((point) => `${x(point.at)},${((HEIGHT - 1) * (1 - point[by] / top)).toFixed(1)}`).join(" ");
    line.setAttribute("d", points && `M${points}h0`);
    area.setAttribute("d", points && `M${points}V${HEIGHT}H${x(trend[0]?.at ?? now)}Z`);
  }
  return { element, draw };
}
