// The keys with the largest replies and writes.

/** @import {Model} from "./model.js" */
/** @import {BigKey} from "./types.js" */

import { keyLink } from "./address.js";
import { byId, List, make, show } from "./dom.js";
import { bytes, clientName, clock, whyNone } from "./format.js";
import { keyId, shortLabel } from "./keytext.js";
import { during, secondsOf } from "./range.js";

export const MAX_BIG_KEYS = 10;

const list = new List(byId("big-rows"), (/** @type {BigKey} */ key) => keyId(key), (first) => {
  const [detail, size] = [make("span", "quiet"), make("strong", "number")];
  return {
    element: make("li", "", make("span", "what", keyLink(first, shortLabel(first)), detail), size),
    update(key) {
      show(detail, `${key.command} by ${clientName(key.client)} at ${clock(secondsOf(key.seen_at))}`);
      show(size, bytes(key.max_bytes));
    },
  };
});

/** @param {Model} model */
export function showBigKeys({ findings, view }) {
  const keys = findings.bigKeys.answer?.keys ?? [];
  list.update(keys);
  show(byId("big-note"), `${keys.length === MAX_BIG_KEYS ? `the largest ${MAX_BIG_KEYS} ` : ""}${during(view.range)}`);
  show(byId("big-empty"), keys.length > 0 ? "" : whyNone(findings.bigKeys, "No reply or write had 10 KiB."));
}
