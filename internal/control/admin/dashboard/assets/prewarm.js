// The dialog that prewarms a list of keys.

/** @import {Progress} from "./types.js" */

import { openDialog } from "./actions.js";
import * as api from "./api.js";
import { byId } from "./dom.js";
import { count, plural } from "./format.js";
import { keyText, parseKey } from "./keytext.js";

const MISSING_NAMED = 3;
/** How many keys a sidecar holds prewarmed. */
const MAX_PREWARMED = 4096;

/** @param {Progress} progress */
function shortfalls({ keys, hot, missing, missing_keys, unchecked, problem }) {
  const names = missing_keys.slice(0, MISSING_NAMED).map((key) => keyText({ key, db: 0 })).join(", ");
  return [
    hot < keys && `${count(keys - hot)} found no room.`,
    missing > 0 && `Redis lacks ${count(missing)}: ${names}${missing > MISSING_NAMED ? " and more" : ""}.`,
    unchecked > 0 && `Redis could not be asked about ${count(unchecked)}: ${problem}.`,
  ].filter(Boolean);
}

export function askToPrewarm() {
  const list = byId("prewarm-keys", HTMLTextAreaElement);
  openDialog("prewarm-dialog", async (showing) => {
    const db = byId("prewarm-db", HTMLInputElement).valueAsNumber;
    const lines = [...new Set(list.value.split("\n").map((line) => line.trim()))].filter(Boolean);
    if (lines.length === 0) throw new Error("the list has no keys");
    if (lines.length > MAX_PREWARMED) throw new Error(`the list has ${count(lines.length)} keys, and at most ${count(MAX_PREWARMED)} fit`);
    const keys = lines.map((line) => parseKey(line, db));
    const progress = await api.prewarm(keys, byId("prewarm-ttl", HTMLSelectElement).value);
    if (showing()) list.value = "";
    const short = shortfalls(progress);
    return { warning: progress.warning, temporary: progress.temporary, partly: short.length > 0, said: [`Prewarmed ${plural(progress.hot, "key")}.`, ...short].join(" ") };
  });
}
