// The panels that only a key's page has: its figures, its commands and its clients.
// The sidecar keeps at most 64 pairs of a command and a client for a key.

/** @import {Model} from "./model.js" */
/** @import {ClientShare, CommandShare, KeyDetails} from "./types.js" */

import { byId, List, make, show } from "./dom.js";
import { bytes, clientName, count, percent, share, whyNone } from "./format.js";
import { patternText } from "./keytext.js";
import { during } from "./range.js";

/** @typedef {{id: string, name: string, note: string, detail: string, share: number}} Part */

/** @param {string} id Of a list that shows parts of a whole. */
function parts(id) {
  return new List(byId(id), (/** @type {Part} */ part) => part.id, ({ name }) => {
    const [note, figure, bar, detail] = [make("span", "quiet"), make("strong", "number"), make("i"), make("span", "reason")];
    return {
      element: make("li", "", make("span", "what", make("span", "", make("span", "key", name), " ", note)), figure, make("span", "bar", bar), detail),
      update(part) {
        show(note, part.note);
        show(figure, share(part.share));
        show(detail, part.detail);
        bar.style.width = `${100 * part.share}%`;
      },
    };
  });
}

const [commands, clients] = [parts("command-rows"), parts("client-rows")];

/** @param {CommandShare} command @returns {Part} */
const commandPart = ({ name, share, kept_off_redis }) => ({ id: name, name, note: "", detail: `${percent(kept_off_redis)} kept off Redis`, share });

/** @param {ClientShare} client @returns {Part} */
function clientPart(client) {
  const note = [client.name && client.address, client.user && `user ${client.user}`].filter(Boolean).join(" · ");
  const detail = client.commands.map((command) => `${command.name}\u00a0${share(command.share)}`).join(" · ");
  return { id: JSON.stringify([client.name, client.address, client.user]), name: clientName(client), note, detail, share: client.share };
}

/** @param {KeyDetails} key */
function showFacts(key) {
  show(byId("fact-family"), key.family && patternText(key.family));
  show(byId("fact-accesses"), count(key.accesses));
  show(byId("fact-share"), share(key.share));
  show(byId("fact-peak"), `${count(key.peak_ops_per_sec)}/s`);
  show(byId("fact-kept"), percent(key.kept_off_redis));
  show(byId("fact-mean"), bytes(key.reply_bytes.mean));
  show(byId("fact-max"), bytes(key.reply_bytes.max));
}

/** @param {Model} model */
export function showKeyPage({ findings, view }) {
  const key = findings.key.answer;
  const busy = key !== undefined && key.accesses > 0;
  if (busy) showFacts(key);
  commands.update(key?.commands.map(commandPart) ?? []);
  clients.update(key?.clients.map(clientPart) ?? []);
  show(byId("facts-note"), during(view.range));
  byId("fact-rows").hidden = !busy;
  for (const id of ["facts-empty", "commands-empty", "clients-empty"]) show(byId(id), busy ? "" : whyNone(findings.key, "None recorded."));
}
