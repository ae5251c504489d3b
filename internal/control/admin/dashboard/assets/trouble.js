// What keeps Redis from taking commands, in the words that every panel uses.

/** @import {Status} from "./types.js" */

/** @typedef {{badge: string, title: string, effect: string}} Trouble */

const FAILING = "What the cache cannot answer fails until that ends.";

/** @type {Record<string, Trouble>} By the state of Redis, or of a node. */
const TROUBLES = {
  down: { badge: "down", title: "Redis is not reachable.", effect: FAILING },
  busy: { badge: "busy", title: "Redis is busy with a script.", effect: FAILING },
  loading: { badge: "loading", title: "Redis is loading its data.", effect: FAILING },
  refusing: { badge: "refusing", title: "Redis refuses commands.", effect: FAILING },
  denied: { badge: "login refused", title: "Redis refuses the sidecar's password.", effect: "The sidecar's own work fails, and so do new clients with that password." },
  partial: { badge: "partly down", title: "Part of the cluster is failing.", effect: "Keys on the other nodes are served." },
};

/** @param {string} [state] Left out for a node that has not been asked. @returns {Trouble | undefined} */
export const troubleOf = (state = "up") => (state === "up" ? undefined : (TROUBLES[state] ?? { badge: state, title: `Redis is ${state}.`, effect: "" }));

/** Returns the trouble of the node that holds a key. @param {Status | undefined} status @param {string} address Empty if it is not known. */
export function troubleAt(status, address) {
  if (!status) return undefined;
  const state = status.nodes.find((node) => node.address === address)?.state;
  return troubleOf(status.upstream.reachable ? state : status.upstream.state);
}
