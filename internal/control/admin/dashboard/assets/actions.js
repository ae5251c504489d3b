// Making a change, by a button or a dialog, and telling how it went.

/** @import {Key, Outcome, Tone} from "./types.js" */

import * as api from "./api.js";
import { byId, show } from "./dom.js";
import { messageOf, plural, sentence } from "./format.js";
import { keyId, keyLabel } from "./keytext.js";

/** @typedef {Outcome & {said: string, partly?: boolean}} Done */

const NOTICE_MS = { good: 6_000, other: 30_000 };

/** Has a "change" event after each attempt at one. */
export const changes = new EventTarget();

const notice = byId("notice");
let noticeTimer = 0;
notice.onclick = () => show(notice, "");

/** @param {string} text @param {Tone} tone */
export function tell(text, tone) {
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

/** @type {Set<string>} The names of the buttons' changes that are under way. Each call has a time limit. */
const underWay = new Set();

/** @param {string} name @param {() => Promise<Done>} change */
async function act(name, change) {
  if (underWay.has(name)) return;
  underWay.add(name);
  await attempt(change, (problem) => tell(problem, "bad"));
  underWay.delete(name);
}

/** @param {Key} key */
export const evict = (key) => act(`evict ${keyId(key)}`, async () => ({ ...(await api.evict(key)), said: `Evicted ${keyLabel(key)}. If it is still hot, it is filled again.` }));

/** @param {Key} key */
export const unpin = (key) => act(`unpin ${keyId(key)}`, async () => ({ ...(await api.unpin(key)), said: `Unpinned ${keyLabel(key)}.` }));

export const endPrewarm = () => act("release", async () => {
  const { released, warning, temporary } = await api.endPrewarm();
  return { warning, temporary, said: `Released ${plural(released, "prewarmed key")}.` };
});

/** @param {unknown} error */
export const tellFailure = (error) => tell(sentence(messageOf(error)), "bad");

// An edit made while a form is being sent would be lost when its dialog closes.
for (const kind of ["click", "beforeinput"]) {
  document.addEventListener(kind, (event) => {
    if (!(event.target instanceof Element && event.target.matches("form[aria-busy] :not(.cancel)"))) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}

/**
 * Opens a dialog, whose form makes a change. It stays open, with the reason, if that fails.
 * Closing it does not call back a change that is under way, which then ends in a notice.
 * @param {string} id
 * @param {(showing: () => boolean) => Promise<Done>} change It may touch the form only while showing: the dialog may have been opened anew.
 */
export function openDialog(id, change) {
  const dialog = byId(id, HTMLDialogElement);
  const [form, problem, cancel] = ["form", ".problem", ".cancel"].map((part) => dialog.querySelector(part));
  if (!(form instanceof HTMLFormElement && problem instanceof HTMLElement && cancel instanceof HTMLElement)) {
    throw new Error(`#${id} lacks a part`);
  }
  const showing = () => dialog.open && form.onsubmit === submit;

  /** @param {string} text */
  const failed = (text) => {
    if (!showing()) return tell(text, "bad");
    show(problem, text);
    problem.scrollIntoView({ block: "nearest" });
  };
  /** @param {SubmitEvent} event */
  const submit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return; // a disabled button would lose the focus
    form.ariaBusy = "true";
    show(problem, "");
    const made = await attempt(() => change(showing), failed);
    if (form.onsubmit === submit) form.ariaBusy = null;
    if (made && showing()) dialog.close();
  };
  cancel.onclick = () => dialog.close();
  form.onsubmit = submit;
  form.ariaBusy = null;
  show(problem, "");
  dialog.showModal();
}
