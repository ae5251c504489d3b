// Asking one thing of the API again and again. Each question has a poller of its
// own, so one that waits for the fleet's Redis does not hold up the rest.

/** A question that failed is asked again after this long at most. */
const RETRY_MS = 10_000;

/** @template T */
export class Poller {
  /** Counts the questions. Only the answer to the latest is used. */
  #asked = 0;
  #timer = 0;

  /**
   * @param {number} pauseMs Between an answer and the next question, so that questions never pile up.
   * @param {() => Promise<T>} ask
   * @param {(answer: T) => void} answered
   * @param {(error: unknown) => void} failed
   */
  constructor(pauseMs, ask, answered, failed) {
    this.pauseMs = pauseMs;
    this.ask = ask;
    this.answered = answered;
    this.failed = failed;
  }

  /** Asks at once, in place of any question under way, and goes on until stopped. */
  start() {
    this.stop();
    const turn = this.#asked;
    const settle = (/** @type {number} */ pauseMs, /** @type {() => void} */ use) => {
      if (turn !== this.#asked) return;
      this.#timer = setTimeout(() => this.start(), pauseMs);
      use();
    };
    this.ask().then(
      (answer) => settle(this.pauseMs, () => this.answered(answer)),
      (error) => settle(Math.min(this.pauseMs, RETRY_MS), () => this.failed(error)),
    );
  }

  stop() {
    this.#asked++;
    clearTimeout(this.#timer);
  }
}
