// The dialog that edits the overrides. It saves only over the list that it read,
// so nobody's change is lost unseen.

/** @import {Key, Override} from "./types.js" */

import { openDialog, tellFailure } from "./actions.js";
import * as api from "./api.js";
import { button, byId, make, show } from "./dom.js";
import { plural } from "./format.js";
import { patternFor } from "./keytext.js";

const rows = byId("override-rows");
const add = byId("add-override");
/** @type {WeakMap<Element, () => Override>} What each row says now. */
const readers = new WeakMap();

/** @param {Override} override */
export function overrideEffect({ match: _, cache, ...fields }) {
  const effects = Object.entries(fields).map(([name, value]) => `${name} ${value}`);
  return (cache === false ? ["never cached", ...effects] : effects).join(", ") || "changes nothing";
}

/** @param {string} name @param {Partial<HTMLInputElement>} properties */
const input = (name, properties) => Object.assign(make("input"), { name, autocomplete: "off", spellcheck: false }, properties);

/** @param {Override} override Its fields that have no input here are kept. */
function makeRow(override) {
  const match = input("match", { className: "key", value: override.match, required: true, placeholder: "cart:*" });
  const threshold = input("threshold", { type: "number", min: "1", value: String(override.threshold ?? "") });
  const window = input("window", { value: override.window ?? "", placeholder: "e.g. 2s" });
  const hold = input("hold", { value: override.hold ?? "", placeholder: "e.g. 1m" });
  const never = input("never", { type: "checkbox", checked: override.cache === false });
  const untouched = match.value; // an input drops line breaks
  const row = make(
    "li", "",
    make("label", "match", "Match", match), make("label", "", "Threshold", threshold),
    make("label", "", "Window", window), make("label", "", "Hold", hold), make("label", "tick", never, "Never cache"),
  );
  const moveUp = button("Move up", () => row.previousElementSibling && row.after(row.previousElementSibling));
  const remove = button("Remove", () => {
    row.remove();
    add.focus();
  });
  row.append(make("div", "buttons", moveUp, remove));
  readers.set(row, () => ({
    ...override,
    match: match.value === untouched ? override.match : match.value,
    threshold: threshold.value ? threshold.valueAsNumber : undefined,
    window: window.value.trim() || undefined,
    hold: hold.value.trim() || undefined,
    cache: never.checked ? false : undefined,
  }));
  return row;
}

/** @param {Override[]} [theirs] The list that someone else has saved meanwhile. */
function showConflict(theirs) {
  byId("conflict").hidden = !theirs;
  show(byId("save-overrides"), theirs ? "Replace theirs with mine" : "Save");
  const lines = theirs?.map((override) => `${override.match} → ${overrideEffect(override)}`) ?? [];
  byId("theirs").replaceChildren(...(lines.length > 0 ? lines : ["no overrides"]).map((line) => make("li", "", line)));
}

/** @param {Override[]} list */
function edit(list) {
  rows.replaceChildren(...list.map(makeRow));
  showConflict();
}

/**
 * @param {Key} [key] Gets an override of its own, which comes first so that it is the one that applies.
 * @param {Partial<Override>} [fields] What to offer for that key.
 */
export async function editOverrides(key, fields) {
  const read = await api.overrides().catch(tellFailure);
  if (!read) return;
  let base = read;
  const match = key && patternFor(key);
  const own = match === undefined ? [] : [{ ...base.overrides.find((o) => o.match === match), match, ...fields }];
  edit([...own, ...base.overrides.filter((o) => o.match !== match)]);

  add.onclick = () => rows.appendChild(makeRow({ match: "" })).querySelector("input")?.focus();
  byId("take-theirs").onclick = () => {
    edit(base.overrides);
    byId("overrides-dialog").querySelector(".problem")?.replaceChildren();
    add.focus();
  };
  openDialog("overrides-dialog", async () => {
    const list = [...rows.children].flatMap((row) => readers.get(row)?.() ?? []);
    try {
      return { ...(await api.setOverrides(list, base.etag)), said: `${plural(list.length, "override")} in force.` };
    } catch (error) {
      if (!(error instanceof api.ApiError && error.status === 412)) throw error;
      base = await api.overrides();
      showConflict(base.overrides);
      byId("take-theirs").focus(); // a second Enter must not replace them
      throw new Error("nothing was saved: someone else has changed the overrides meanwhile. Theirs are below");
    }
  });
}
