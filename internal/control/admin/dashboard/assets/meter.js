// Rates from the counters of successive statuses.

/** @import {Status} from "./types.js" */

/** @typedef {{clients: number, redis: number}} Load Commands a second. */
/** @typedef {Load & {nodes: Map<string, number>}} Rates */

/** Over less than this, a few commands would look like a spike. */
const LEAST_SECONDS = 0.5;

/** Every command takes exactly one path, and each path has a commands_ figure. @param {Status} status */
function received(status) {
  return Object.entries(status.stats).reduce((sum, [name, n]) => (name.startsWith("commands_") ? sum + n : sum), 0);
}

export class Meter {
  /** @type {{status: Status, at: number} | undefined} */
  #last;
  /** @type {Rates | undefined} Not known until two statuses of one process have been read. */
  rates;

  /** @param {Status} status @param {number} at In seconds. */
  read(status, at) {
    const last = this.#last;
    if (!last || at < last.at || status.uptime_seconds < last.status.uptime_seconds || received(status) < received(last.status)) {
      this.rates = undefined;
    } else if (at - last.at < LEAST_SECONDS) {
      return;
    } else {
      const rate = (/** @type {number} */ now, before = now) => Math.max(now - before, 0) / (at - last.at);
      const before = new Map(last.status.nodes.map((node) => [node.address, node.commands]));
      const nodes = new Map(status.nodes.map((node) => [node.address, rate(node.commands, before.get(node.address))]));
      const redis = [...nodes.values()].reduce((sum, n) => sum + n, 0);
      this.rates = { clients: rate(received(status), received(last.status)), redis, nodes };
    }
    this.#last = { status, at };
  }

  reset() {
    this.#last = this.rates = undefined;
  }
}
