// The controls that choose the view. They only change the address, which the page then follows.

/** @import {Model} from "./model.js" */
/** @import {Range} from "./range.js" */

import { addressWith, currentView, point, toKey, toRange } from "./address.js";
import { byId, show } from "./dom.js";
import { between, during, endsOf, now } from "./range.js";

const dialog = byId("range-dialog", HTMLDialogElement);
const [from, to] = [byId("range-from", HTMLInputElement), byId("range-to", HTMLInputElement)];
const radios = ["scope", "by", "since"].flatMap((group) => [...byId(group).querySelectorAll("input")]);

/** Back returns to the range before. @param {Range} range */
export const goToRange = (range) => location.assign(addressWith(toRange(range)));

/** A field takes local time, and counts it as if it were UTC. @param {number} seconds */
const forField = (seconds) => 60_000 * (Math.floor(seconds / 60) - new Date(seconds * 1000).getTimezoneOffset());

function askForRange() {
  const [start, end] = endsOf(currentView().range ?? { since: "1h" });
  from.valueAsNumber = forField(start);
  to.valueAsNumber = forField(end + 59);
  show(byId("range-problem"), "");
  dialog.showModal();
}

/** @param {SubmitEvent} event */
function submitRange(event) {
  event.preventDefault();
  const [start, end] = [Date.parse(from.value) / 1000, Date.parse(to.value) / 1000];
  if (!(start < Math.min(end, now()))) return show(byId("range-problem"), "The range must start in the past, and before its end.");
  dialog.close();
  goToRange(between(start, end));
}

/** @param {() => void} changed Called for a change of the address that the browser does not announce. */
export function setUpViewBar(changed) {
  for (const radio of radios) {
    radio.onchange = () => {
      const change = radio.name === "since" ? toRange(radio.value ? { since: radio.value } : undefined) : { [radio.name]: radio.value };
      history.replaceState(null, "", addressWith(change));
      changed();
    };
  }
  point(byId("all-keys"), toKey());
  byId("open-range").onclick = askForRange;
  byId("cancel-range").onclick = () => dialog.close();
  dialog.onsubmit = submitRange;
}

/** @param {Model} model */
export function showViewBar({ view: { scope, by, range, key } }) {
  /** @type {Record<string, string | undefined>} */
  const chosen = { scope, by, since: range?.until ? undefined : (range?.since ?? "") };
  for (const radio of radios) radio.checked = radio.value === chosen[radio.name];
  const custom = !radios.some((radio) => radio.name === "since" && radio.checked);
  show(byId("range-note"), custom ? `Traffic ${during(range)}` : "");
  document.body.dataset.page = key ? "key" : "all";
}
