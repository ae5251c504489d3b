// The dialog that edits the overrides. It saves only over the list that it read,
// so nobody's change is lost unseen.

/** @import {Key, Override} from "./types.js" */

import { openDialog, tellFailure } from "./actions.js";
import * as api from "./api.js";
import { button, byId, make, show } from "./dom.js";
import { plural } from "./format.js";
import { patternFor } from "./keytext.js";

const dialog = byId("overrides-dialog", HTMLDialogElement);
const rows = byId("override-rows");
const add = byId("add-override");
/** @type {WeakMap<Element, () => Override>} What each row says now. */
const readers = new WeakMap();

/** @param {Override} override */
export function overrideEffect({ match: _, cache, merge, ...fields }) {
  const effects = Object.entries(fields).map(([name, value]) => `${name} ${value}`);
  return [cache === false && "never cached", merge === false && "never merged", ...effects].filter(Boolean).join(", ") || "changes nothing";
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
  const unmerged = input("unmerged", { type: "checkbox", checked: override.merge === false });
  const untouched = match.value; // an input drops line breaks
  const row = make(
    "li", "",
    make("label", "match", "Match", match), make("label", "", "Threshold", threshold),
    make("label", "", "Window", window), make("label", "", "Hold", hold),
    make("label", "tick", never, "Never cache"), make("label", "tick", unmerged, "Never merge"),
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
    merge: unmerged.checked ? false : undefined,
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

/** Goes to the field that a refusal names. @param {string} refusal Such as "override 3: window: want…". */
function markField(refusal) {
  const [, number, name] = /^override (\d+): (\w+):/.exec(refusal) ?? [];
  const field = rows.children[Number(number) - 1]?.querySelector(`[name=${name}]`);
  if (!(field instanceof HTMLInputElement)) return;
  field.ariaInvalid = "true";
  field.oninput = () => (field.ariaInvalid = null);
  field.focus({ preventScroll: true });
  field.scrollIntoView({ block: "center" });
}

/** @param {Override[]} list */
function edit(list) {
  rows.replaceChildren(...list.map(makeRow));
  showConflict();
}

/**
 * @param {Key} [key] Gets an override of its own, which comes first so that its threshold, window and hold apply.
 * @param {Partial<Override>} [fields] What to offer for that key.
 */
export async function editOverrides(key, fields) {
  const read = await api.overrides().catch(tellFailure);
  if (!read || document.querySelector("dialog[open]")) return; // a later press has been answered first
  let base = read;
  const match = key && patternFor(key);
  const existing = base.overrides.find((o) => o.match === match);
  const own = match === undefined ? [] : [{ ...existing, match, ...fields }];
  edit([...own, ...base.overrides.filter((o) => o !== existing)]);

  add.onclick = () => rows.appendChild(makeRow({ match: "" })).querySelector("input")?.focus();
  byId("take-theirs").onclick = () => {
    edit(base.overrides);
    dialog.querySelector(".problem")?.replaceChildren();
    add.focus();
  };
  openDialog("overrides-dialog", async (showing) => {
    const list = [...rows.children].flatMap((row) => readers.get(row)?.() ?? []);
    try {
      return { ...(await api.setOverrides(list, base.etag)), said: `${plural(list.length, "override")} in force.` };
    } catch (error) {
      if (!(error instanceof api.ApiError)) throw error;
      if (error.status === 400 && showing()) markField(error.message);
      if (error.status !== 412) throw error;
      base = await api.overrides();
      if (showing()) {
        showConflict(base.overrides);
        byId("conflict").focus(); // not a button, so that a second Enter drops neither list
      }
      throw new Error("nothing was saved: someone else has changed the overrides meanwhile");
    }
  });
}
