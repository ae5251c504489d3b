// The table of families: all keys by their pattern, hot or not.

/** @import {Model} from "./model.js" */
/** @import {Family} from "./types.js" */

import { byId, figureCell, List, make, show } from "./dom.js";
import { bytes, clientName, count, percent, plural, share, whyNone } from "./format.js";
import { patternText } from "./keytext.js";
import { during } from "./range.js";

export const MAX_FAMILIES = 10;

/** Past a few, the number of keys is an estimate. @param {Family} family */
const keysOf = ({ keys }) => (keys < 100 ? keys : Number(keys.toPrecision(2)));

/** @param {string} column */
function mainCell(column) {
  const [name, part] = [make("span", "key"), make("span", "quiet")];
  const element = make("td", "main", name, " ", part);
  element.dataset.column = column;
  /** @param {string} [text] @param {number} [itsShare] */
  const update = (text = "–", itsShare) => (show(name, text), show(part, itsShare === undefined ? "" : share(itsShare)));
  return { element, update };
}

const list = new List(byId("family-rows"), (/** @type {Family} */ family) => family.pattern, ({ pattern }) => {
  const [rule, bar] = [make("span", "tag"), make("i")];
  const [part, keys, ops, size, kept] = [figureCell("Share"), figureCell("Keys"), figureCell("Commands/s"), figureCell("Bytes/s"), figureCell("Kept off Redis")];
  const [command, client] = [mainCell("Main command"), mainCell("Main client")];
  const name = make("th", "name", make("div", "", make("span", "key", patternText(pattern)), rule), make("div", "bar", bar));
  return {
    element: make("tr", "", name, part, keys, ops, size, kept, command.element, client.element),
    update(family) {
      const [mainCommand, mainClient] = [family.commands[0], family.clients[0]];
      show(rule, family.by_rule ? "rule" : "");
      bar.style.width = `${100 * family.share}%`;
      show(part, share(family.share));
      show(keys, count(keysOf(family)));
      show(ops, count(family.ops_per_sec));
      show(size, bytes(family.bytes_per_sec));
      show(kept, percent(family.kept_off_redis));
      command.update(mainCommand?.name, mainCommand?.share);
      client.update(mainClient && clientName(mainClient), mainClient?.share);
    },
  };
});

/** Returns a sentence about the busiest family, or nothing. @param {Model} model */
export function mainFamily({ findings, view }) {
  const family = findings.families.answer?.families[0];
  return family ? `The family ${patternText(family.pattern)} had ${share(family.share)} of the commands ${during(view.range)}, over about ${plural(keysOf(family), "key")}.` : "";
}

/** @param {Model} model */
export function showFamilies({ findings, view: { range } }) {
  const families = findings.families.answer?.families ?? [];
  list.update(families);
  show(byId("families-note"), `${families.length === MAX_FAMILIES ? `the busiest ${MAX_FAMILIES}` : "all keys by pattern,"} ${during(range)}${range ? ", each at its peak" : ""}`);
  byId("families-table").hidden = families.length === 0;
  show(byId("families-empty"), families.length > 0 ? "" : whyNone(findings.families, "No key was used."));
}
