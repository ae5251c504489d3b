// The health of Redis, tracking, the fleet and origins, and the load on each node.

/** @import {Model} from "./model.js" */
/** @import {Origin, RedisNode, Status, Tone} from "./types.js" */

import { byId, List, make, show } from "./dom.js";
import { bytes, count, duration, percent, plural, sentence } from "./format.js";
import { troubleOf } from "./trouble.js";

/** @typedef {{name: string, id?: string, tone: Tone, state: string, detail: string}} Check */

const checks = new List(byId("checks"), (/** @type {Check} */ check) => check.name + (check.id ?? ""), ({ name }) => {
  const [state, detail] = [make("span", "badge"), make("span", "quiet")];
  return {
    element: make("li", "", make("span", "", name), state, detail),
    update(check) {
      show(state, check.state, check.tone);
      show(detail, check.detail);
    },
  };
});

const nodes = new List(byId("nodes"), (/** @type {RedisNode & {rate: number, share: number}} */ node) => node.address, ({ address }) => {
  const [role, state, load, bar] = [make("span", "quiet"), make("span", "badge"), make("span", "number"), make("i")];
  return {
    element: make("li", "", make("span", "", address), role, state, load, make("span", "bar", bar)),
    update(node) {
      show(role, node.role);
      show(state, troubleOf(node.state)?.badge ?? "", "bad");
      state.title = node.error ?? "";
      show(load, `${count(node.rate)}/s · ${percent(node.share)}`);
      bar.style.width = `${100 * node.share}%`;
    },
  };
});

/** Puts the usual refusals in plain words. @param {string} reason */
function whyUntracked(reason) {
  if (/unknown (sub)?command|NOPROTO/i.test(reason)) return "This Redis does not announce writes.";
  return reason.includes("NOPERM") ? "Redis does not allow some user CLIENT TRACKING." : sentence(reason);
}

/** @param {Status["tracking"]} tracking @returns {Check} */
function trackingCheck({ state, reason }) {
  const check = { name: "Tracking", state };
  switch (state) {
    case "on":
      return { ...check, tone: "good", detail: "Redis announces writes to cached keys." };
    case "off":
      return { ...check, tone: "warn", detail: `${whyUntracked(reason)} A write made elsewhere can take max_age to show.` };
    case "idle":
      return { ...check, tone: "none", detail: "Nothing is cached." };
  }
  return { ...check, tone: "none", detail: sentence(reason) };
}

/** @param {Origin} origin @returns {Check} */
function originCheck({ name, up, requests, failures }) {
  const detail = `${name}, ${plural(requests, "request")}${failures ? `, ${count(failures)} failed` : ""}`;
  return { name: "Origin", id: name, tone: up ? "good" : "bad", state: up ? "up" : "down", detail };
}

/** A key may be written a fraction of a second late when all is well. @param {Status["stats"]} stats @returns {Check[]} */
function persistChecks({ persist_keys_written: written = 0, persist_backlog: waiting = 0, persist_overdue_seconds: overdue = 0 }) {
  if (written + waiting === 0) return [];
  const detail = `${plural(written, "row")} written by this sidecar, ${count(waiting)} waiting`;
  return [{ name: "Persist", detail, ...(overdue > 1 ? { tone: "warn", state: `${duration(overdue)} late` } : { tone: "good", state: "on time" }) }];
}

/** @param {Status} status @param {Origin[]} origins @returns {Check[]} */
function checksOf({ upstream, topology, tracking, fleet, stats }, origins) {
  const trouble = troubleOf(upstream.state);
  /** @type {Check[]} */
  const found = [
    trouble
      ? { name: "Redis", tone: "bad", state: trouble.badge, detail: upstream.error }
      : { name: "Redis", tone: "good", state: "up", detail: [topology, upstream.server_version].filter(Boolean).join(", version ") },
    upstream.reachable ? trackingCheck(tracking) : { name: "Tracking", tone: "none", state: "not known", detail: "" },
  ];
  if (fleet?.reachable) found.push({ name: "Fleet", tone: "good", state: "up", detail: `${fleet.name}, ${plural(fleet.peers, "sidecar")}` });
  else if (fleet) found.push({ name: "Fleet", tone: "bad", state: "lost", detail: `${fleet.address}: ${fleet.error}` });
  found.push(
    ...origins.map(originCheck),
    ...persistChecks(stats),
    { name: "Clients", tone: "none", state: count(stats.clients ?? 0), detail: `on ${plural(stats.lanes ?? 0, "lane")}` },
    { name: "Cache", tone: "none", state: bytes(stats.cache_bytes ?? 0), detail: `in ${plural(stats.cache_entries ?? 0, "reply", "replies")}` },
  );
  return found;
}

/** @param {Model} model */
export function showHealth({ status, origins, meter: { rates } }) {
  if (!status) return;
  checks.update(checksOf(status, origins));
  nodes.update(status.nodes.map((node) => {
    const rate = rates?.nodes.get(node.address) ?? 0;
    return { ...node, rate, share: rate / (rates?.redis || 1) };
  }));
}
