// Making a change, by a button or a dialog, and telling how it went.

/** @import {Key, Outcome, Tone} from "./types.js" */

import * as api from "./api.js";
import { byId, show } from "./dom.js";
import { messageOf, plural, sentence } from "./format.js";
import { keyLabel } from "./keytext.js";

/** @typedef {Outcome & {said: string, partly?: boolean}} Done */

const NOTICE_MS = { good: 6_000, other: 30_000 };

/** Has a "change" event after each attempt at one. */
export const changes = new EventTarget();

const notice = byId("notice");
let noticeTimer = 0;
notice.onclick = () => show(notice, "");

/** @param {string} text @param {Tone} tone */
function tell(text, tone) {
  show(notice, text, tone);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => show(notice, ""), tone === "good" ? NOTICE_MS.good : NOTICE_MS.other);
}

/** @param {() => Promise<Done>} change @param {(problem: string) => void} failed @returns {Promise<boolean>} Whether it was made. */
async function attempt(change, failed) {
  try {
    const { said, warning, temporary, partly } = await change();
    tell(warning ? `${said} ${sentence(warning)}` : said, (warning && !temporary) || partly ? "warn" : "good");
    return true;
  } catch (error) {
    const unanswered = error instanceof api.ApiError && error.status === 0;
    failed(sentence(messageOf(error)) + (unanswered ? " Whether the change was made is not known." : ""));
    return false;
  } finally {
    changes.dispatchEvent(new Event("change"));
  }
}

/** @param {() => Promise<Done>} change */
const act = (change) => attempt(change, (problem) => tell(problem, "bad"));

/** @param {Key} key */
export const evict = (key) => act(async () => ({ ...(await api.evict(key)), said: `Evicted ${keyLabel(key)}. If it is still hot, it is filled again.` }));

/** @param {Key} key */
export const unpin = (key) => act(async () => ({ ...(await api.unpin(key)), said: `Unpinned ${keyLabel(key)}.` }));

export const endPrewarm = () => act(async () => {
  const { released, warning, temporary } = await api.endPrewarm();
  return { warning, temporary, said: `Released ${plural(released, "prewarmed key")}.` };
});

/** @param {unknown} error */
export const tellFailure = (error) => tell(sentence(messageOf(error)), "bad");

/**
 * Opens a dialog, whose form makes a change. It stays open, with the reason, if that fails.
 * @param {string} id @param {() => Promise<Done>} change
 */
export function openDialog(id, change) {
  const dialog = byId(id, HTMLDialogElement);
  const [form, problem, cancel] = ["form", ".problem", ".cancel"].map((part) => dialog.querySelector(part));
  if (!(form instanceof HTMLFormElement && problem instanceof HTMLElement && cancel instanceof HTMLElement)) {
    throw new Error(`#${id} lacks a part`);
  }
  show(problem, "");
  cancel.onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return; // a disabled button would lose the focus
    form.ariaBusy = "true";
    show(problem, "");
    if (await attempt(change, (text) => (dialog.open ? show(problem, text) : tell(text, "bad")))) dialog.close();
    form.ariaBusy = null;
  };
  dialog.showModal();
}
