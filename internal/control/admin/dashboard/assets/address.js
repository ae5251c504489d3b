// The address holds the view, so that it can be shared, survives a reload, and
// Back returns to the last one. This file reads it, and makes the links to other views.

/** @import {Range} from "./range.js" */
/** @import {Key, Measure, Scope} from "./types.js" */

import { make, show } from "./dom.js";
import { keyLabel } from "./keytext.js";
import { endsOf } from "./range.js";

/** @typedef {{scope: Scope, by: Measure, range?: Range, key?: Key}} View With no range it is live, and with no key it is of all keys. */
/** @typedef {Record<string, string | undefined>} Change New values for some of the address's fields. One that is undefined goes. */

/** @type {Measure[]} */
const MEASURES = ["ops", "reads", "writes", "bytes"];

/** @type {WeakMap<Element, Change>} */
const links = new WeakMap();

const fields = () => new URLSearchParams(location.hash.slice(1));

/** @param {URLSearchParams} from @returns {Range | undefined} */
function rangeIn(from) {
  const range = { since: from.get("since") ?? "", until: from.get("until") ?? undefined };
  const [start, end] = endsOf(range);
  return start < end ? range : undefined;
}

/** @param {URLSearchParams} from @returns {Key | undefined} */
function keyIn(from) {
  const [key, key_base64, db] = [from.get("key"), from.get("key_base64")?.replaceAll(" ", "+"), Number(from.get("db"))];
  if (key_base64 !== undefined) return { key: "", key_base64, db }; // the sidecar knows its text
  return key === null ? undefined : { key, db };
}

/** What makes no sense in the address is left at its default. @returns {View} */
export function currentView() {
  const from = fields();
  const by = MEASURES.find((measure) => measure === from.get("by")) ?? "ops";
  return { scope: from.get("scope") === "fleet" ? "fleet" : "local", by, range: rangeIn(from), key: keyIn(from) };
}

/** @param {Change} change */
export function addressWith(change) {
  const next = fields();
  for (const [name, value] of Object.entries(change)) {
    if (value === undefined) next.delete(name);
    else next.set(name, value);
  }
  return `#${next}`.replaceAll("%3A", ":"); // a colon needs no escape here, and most keys have one
}

/** @param {Key} [key] Left out for all keys. @returns {Change} */
export const toKey = (key) => ({ key: key?.key_base64 === undefined ? key?.key : undefined, key_base64: key?.key_base64, db: key?.db.toString() });

/** @param {Range} [range] Left out for the present. @returns {Change} */
export const toRange = (range) => ({ since: range?.since, until: range?.until });

/** Makes a link lead to the present view with a change. @param {HTMLElement} link @param {Change} [change] Left out to lead nowhere. */
export function point(link, change) {
  if (!change) return link.removeAttribute("href");
  links.set(link, change);
  const address = addressWith(change);
  if (link.getAttribute("href") !== address) link.setAttribute("href", address);
}

/** Call it when the address has changed, since each link carries the rest of the view along. */
export function renewLinks() {
  for (const link of document.querySelectorAll("a")) {
    if (link.href) point(link, links.get(link));
  }
}

/** Makes a key's name, as a link to its page. @param {Key} key @param {string} [text] */
export function keyLink(key, text = keyLabel(key)) {
  const link = make("a", "key");
  show(link, text);
  point(link, toKey(key));
  return link;
}
