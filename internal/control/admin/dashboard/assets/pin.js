// The dialog that pins a key.

/** @import {Key} from "./types.js" */

import { openDialog } from "./actions.js";
import * as api from "./api.js";
import { byId } from "./dom.js";
import { keyLabel, keyText, parseKey } from "./keytext.js";

/** @param {Key} [offered] */
export function askToPin(offered) {
  const [name, db] = [byId("pin-key", HTMLInputElement), byId("pin-db", HTMLInputElement)];
  name.value = offered ? keyText(offered) : "";
  db.valueAsNumber = offered?.db ?? 0;
  openDialog("pin-dialog", async () => {
    const key = offered && name.value === keyText(offered) ? { ...offered, db: db.valueAsNumber } : parseKey(name.value, db.valueAsNumber);
    return { ...(await api.pin(key, byId("pin-ttl", HTMLSelectElement).value)), said: `Pinned ${keyLabel(key)}.` };
  });
}
