// The shapes of the API's replies, as far as the page reads them. Kinds, actions
// and states are plain strings, since a sidecar may know more than the page does.

/** @typedef {{key: string, key_base64?: string, db: number, truncated?: boolean}} Key */

/**
 * @typedef {Key & {
 *   node: string, hot: boolean, source: string, action: string, reason: string,
 *   reads_per_sec: number, writes_per_sec: number, bytes_per_sec: number, kept_off_redis: number,
 *   times_hot?: number, peak_at?: string,
 * }} KeyReport The last two come only with a range.
 */

/** @typedef {{name: string, address: string, user: string}} Client */
/** @typedef {{name: string, share: number, kept_off_redis: number}} CommandShare */
/** @typedef {Client & {share: number, commands: CommandShare[]}} ClientShare */

/**
 * @typedef {{
 *   accesses: number, share: number, ops_per_sec: number, bytes_per_sec: number, peak_ops_per_sec: number, peak_at?: string,
 *   kept_off_redis: number, commands: CommandShare[], clients: ClientShare[],
 * }} Usage
 */

/** @typedef {Key & Usage & {family: string, reply_bytes: {mean: number, max: number}, timeline?: Period[], advice: Advice[]}} KeyDetails */

/** @typedef {Usage & {pattern: string, by_rule: boolean, keys: number}} Family */

/** @typedef {Key & {max_bytes: number, command: string, client: Client, seen_at: string}} BigKey */

/**
 * @typedef {{
 *   time: string, seconds: number, ops_per_sec: number, sent_per_sec: number, peak_ops_per_sec: number,
 *   busiest?: Key & {peak_ops_per_sec: number, peak_at: string},
 * }} Period
 */

/** @typedef {Partial<Key> & {text: string, rule: string}} Advice */

/** @typedef {Key & {expires_at?: string}} Pin */

/** @typedef {Partial<Key> & {id: number, time: string, kind: string, detail: string}} SidecarEvent */

/** @typedef {{address: string, role: string, slots: number, commands: number, state?: string, error?: string}} RedisNode */

/**
 * @typedef {{
 *   version: string, mode: string, listen: string[], topology: string, uptime_seconds: number,
 *   upstream: {address: string, reachable: boolean, state: string, error: string, server_version: string},
 *   tracking: {state: string, reason: string},
 *   fleet?: {name: string, address: string, reachable: boolean, error: string, peers: number, awaiting_mode: boolean},
 *   nodes: RedisNode[], stats: Record<string, number>,
 * }} Status
 */

/**
 * @typedef {{
 *   id: string, self: boolean, silent_seconds: number, version: string, rules_digest: string, mode: string,
 *   uptime_seconds: number, clients: number, hot_keys: number, commands_per_sec: number, sent_per_sec: number,
 * }} Peer
 */

/** @typedef {{name: string, address: string, up: boolean, requests: number, failures: number}} Origin */

/** @typedef {{match: string, threshold?: number, window?: string, hold?: string, cache?: boolean, merge?: boolean}} Override */

/** @typedef {{overrides: (Override & {matches: number})[], default: {threshold: number, window: string}}} Rules */

/** @typedef {{keys: number, hot: number, missing: number, unchecked: number, problem: string, missing_keys: string[]}} Progress */

/** @typedef {{warning?: string, temporary?: boolean}} Outcome A change with a warning has not reached the fleet yet or, if temporary, only ends with the process. */

/** @typedef {"ops" | "reads" | "writes" | "bytes"} Measure */

/** @typedef {"local" | "fleet"} Scope */

/** @typedef {"good" | "warn" | "bad" | "info" | "none"} Tone */

export {};
