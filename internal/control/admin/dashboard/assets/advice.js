// The sidecar's advice, each with its rule ready to copy. It gives advice for ten keys at most.

/** @import {Model} from "./model.js" */
/** @import {Advice, Key} from "./types.js" */

import { tell } from "./actions.js";
import { keyLink } from "./address.js";
import { button, byId, List, make, show } from "./dom.js";
import { whyNone } from "./format.js";
import { keyId, namedIn, shortLabel } from "./keytext.js";
import { during } from "./range.js";

/** @typedef {{id: string, about?: Key} & Pick<Advice, "text" | "rule">} Item */

/** @param {HTMLElement} rule */
async function copy(rule) {
  try {
    await navigator.clipboard.writeText(rule.textContent);
    tell("Copied the rule.", "good");
  } catch { // a page that comes by plain HTTP from another machine has no clipboard
    getSelection()?.selectAllChildren(rule);
    tell("The browser does not let this page copy. The rule is selected, for you to copy.", "info");
  }
}

const list = new List(byId("advice-rows"), (/** @type {Item} */ item) => item.id, ({ about }) => {
  const [text, rule] = [make("p"), make("pre", "key")];
  const copyRule = button("Copy", () => copy(rule));
  copyRule.setAttribute("aria-label", `Copy the rule${about ? ` for ${shortLabel(about)}` : ""}`);
  const box = make("div", "rule", rule, copyRule);
  return {
    element: make("li", "", about ? keyLink(about, shortLabel(about)) : "", text, box),
    update(item) {
      show(text, item.text);
      show(rule, item.rule);
      box.hidden = item.rule === "";
    },
  };
});

/** @param {Model} model */
export function showAdvice({ findings, view }) {
  const asked = view.key ? findings.key : findings.advice;
  /** @type {Map<string, number>} A key can have several. */
  const counts = new Map();
  const items = (asked.answer?.advice ?? []).map((advice) => {
    const about = namedIn(advice);
    const id = about ? keyId(about) : "";
    counts.set(id, (counts.get(id) ?? 0) + 1);
    return { ...advice, about, id: `${counts.get(id)} ${id}` };
  });
  list.update(items);
  show(byId("advice-note"), `from the traffic ${during(view.range)}`);
  show(byId("advice-empty"), items.length > 0 ? "" : whyNone(asked, view.key ? "None for this key." : "No busy key needs any."));
}
