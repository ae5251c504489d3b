// Every figure of the status, by its own name, whether or not the page knows it.

/** @import {Model} from "./model.js" */

import { byId, List, make, show } from "./dom.js";
import { count } from "./format.js";

const list = new List(byId("figures"), (/** @type {[string, number]} */ [name]) => name, ([name]) => {
  const value = make("dd", "number");
  return { element: make("div", "", make("dt", "", name), value), update: ([, n]) => show(value, count(n)) };
});

/** @param {Model} model */
export function showFigures({ status }) {
  list.update(Object.entries(status?.stats ?? {}));
}
