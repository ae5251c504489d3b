// Calls to the sidecar's public API. Paths are relative, so the page also works
// under a reverse proxy's prefix.

/** @import {View} from "./address.js" */
/** @import {Advice, BigKey, Family, Key, KeyDetails, KeyReport, Origin, Outcome, Override, Peer, Period, Pin, Progress, Rules, SidecarEvent, Status} from "./types.js" */

import { currentToken } from "./token.js";

const READ_TIMEOUT_MS = 5_000;
/** A prewarm, or a switch to observe, answers only when its work is done. */
const CHANGE_TIMEOUT_MS = 35_000;

/** A call that failed. Its status is 0 if no answer came. */
export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @template T
 * @param {string} method @param {string} path @param {object} [body] @param {Record<string, string>} [extraHeaders]
 * @returns {Promise<T & {etag: string}>}
 */
async function call(method, path, body, extraHeaders) {
  const headers = new Headers(extraHeaders);
  if (currentToken()) headers.set("Authorization", `Bearer ${currentToken()}`);
  const signal = AbortSignal.timeout(method === "GET" ? READ_TIMEOUT_MS : CHANGE_TIMEOUT_MS);
  let response, text;
  try {
    response = await fetch("api/v1/" + path, { method, headers, signal, body: JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new ApiError(0, signal.aborted ? "the sidecar did not answer in time" : "the sidecar cannot be reached");
  }
  let reply;
  try {
    reply = JSON.parse(text);
  } catch {
    throw new ApiError(response.status, `an answer with status ${response.status} did not come from the sidecar`);
  }
  if (!response.ok) {
    throw new ApiError(response.status, reply?.error ?? `status ${response.status}`);
  }
  return { ...reply, etag: response.headers.get("ETag") ?? "" };
}

/** Leaves out a report's other fields, which a request may not have. @param {Key} key */
const named = ({ key, key_base64, db }) => ({ key, key_base64, db });

/** @param {Key[]} keys All of one database. */
function listed(keys) {
  return {
    keys: keys.filter((k) => k.key_base64 === undefined).map((k) => k.key),
    keys_base64: keys.flatMap((k) => k.key_base64 ?? []),
    db: keys[0]?.db,
  };
}

/** @returns {Promise<Status>} */
export const status = () => call("GET", "status");

/** @param {View} view @param {Record<string, string | number | undefined>} [more] */
function query({ scope, range }, more) {
  const fields = Object.entries({ scope, ...range, ...more }).filter(([, value]) => value !== undefined);
  return new URLSearchParams(fields.map(([name, value]) => [name, String(value)]));
}

/** @param {View} view @param {number} limit @returns {Promise<{keys: KeyReport[]}>} */
export const hotKeys = (view, limit) => call("GET", `hotkeys?${query(view, { by: view.by, limit })}`);

/** @param {View} view @param {Key} key @returns {Promise<KeyDetails>} */
export const keyDetails = (view, { key, key_base64, db }) => call("GET", `key?${query(view, { name: key, name_base64: key_base64, db })}`);

/** @param {View} view @param {number} limit @returns {Promise<{families: Family[]}>} */
export const families = (view, limit) => call("GET", `families?${query(view, { limit })}`);

/** @param {View} view @param {number} limit @returns {Promise<{keys: BigKey[]}>} */
export const bigKeys = (view, limit) => call("GET", `bigkeys?${query(view, { limit })}`);

/** @param {View} view @returns {Promise<{timeline: Period[]}>} */
export const timeline = (view) => call("GET", `timeline?${query(view)}`);

/** @param {View} view @returns {Promise<{advice: Advice[]}>} */
export const advice = (view) => call("GET", `advice?${query(view)}`);

/** @returns {Promise<{peers: Peer[]}>} */
export const peers = () => call("GET", "peers");

/** @param {number} limit @returns {Promise<{events: SidecarEvent[]}>} */
export const events = (limit) => call("GET", `events?limit=${limit}`);

/** @returns {Promise<Rules>} */
export const rules = () => call("GET", "rules");

/** @returns {Promise<{origins: Origin[]}>} */
export const origins = () => call("GET", "origins");

/** @returns {Promise<{pins: Pin[]}>} */
export const pins = () => call("GET", "pins");

/** @param {Key} key @param {string} ttl Empty for no end. @returns {Promise<Outcome>} */
export const pin = (key, ttl) => call("POST", "pins", { ...named(key), ttl });

/** @param {Key} key @returns {Promise<Outcome>} */
export const unpin = (key) => call("DELETE", "pins", named(key));

/** @param {Key} key @returns {Promise<Outcome>} */
export const evict = (key) => call("POST", "evict", listed([key]));

/** @returns {Promise<{held: number}>} */
export const prewarmed = () => call("GET", "prewarm");

/** @param {Key[]} keys @param {string} ttl @returns {Promise<Progress & Outcome>} */
export const prewarm = (keys, ttl) => call("POST", "prewarm", { ...listed(keys), ttl });

/** @returns {Promise<{released: number} & Outcome>} */
export const endPrewarm = () => call("DELETE", "prewarm");

/** @returns {Promise<{overrides: Override[], etag: string}>} */
export const overrides = () => call("GET", "overrides");

/** A proxy that compresses marks the tag as weak. @param {Override[]} list @param {string} etag @returns {Promise<Outcome>} */
export const setOverrides = (list, etag) => call("PUT", "overrides", { overrides: list }, { "If-Match": etag.replace(/^W\//, "") });

/** @param {string} mode @returns {Promise<Outcome>} */
export const setMode = (mode) => call("PUT", "mode", { mode });
