// One question that the page asks again and again, and whether its answer can still be believed.

const RETRY_MS = 2000;
/** An answer is overdue this long after it was expected. */
const GRACE_MS = 5000;

export class Feed {
  /** Why the last attempt failed. @type {unknown} */
  error;
  /** When the last answer came. @type {Date | undefined} */
  at;
  isBusy = false;
  #due = Infinity;
  #took = 0;
  #turn = new AbortController();
  #ask;
  #interval;
  #restraint;

  /**
   * @param {(signal: AbortSignal) => Promise<unknown>} ask
   * @param {() => number} interval the least pause, in milliseconds
   * @param {number} [restraint] it waits this many times as long as an answer takes, so a busy server is asked less
   */
  constructor(ask, interval, restraint = 5) {
    this.#restraint = restraint;
    this.#ask = ask;
    this.#interval = interval;
  }

  /** By the wall clock, which unlike the page's own goes on while the machine sleeps. */
  get isFresh() {
    return Boolean(this.at) && !this.error && Date.now() < this.#due;
  }

  /** Gives up the request or the pause that is under way, and asks at once. */
  hurry() {
    this.#turn.abort();
  }

  /** @param {() => void} onAnswer */
  async run(onAnswer) {
    for (;;) {
      const { signal } = (this.#turn = new AbortController());
      const pause = await this.#attempt(signal);
      if (signal.aborted) continue;
      try {
        onAnswer();
      } catch (error) {
        reportError(error);
      }
      await new Promise((resolve) => {
        setTimeout(resolve, pause);
        signal.addEventListener("abort", resolve);
      });
      while (document.hidden) {
        await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      }
    }
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<number>} how long to pause
   */
  async #attempt(signal) {
    const started = performance.now();
    this.isBusy = true;
    try {
      await this.#ask(signal);
    } catch (error) {
      if (!signal.aborted) this.error = error;
      return Math.max(RETRY_MS, this.#interval());
    } finally {
      this.isBusy = false;
    }
    // One slow answer is a stall, and only two in a row are a cost.
    const took = performance.now() - started;
    const cost = Math.min(took, this.#took);
    const pause = Math.max(this.#interval(), this.#restraint * cost);
    [this.#took, this.error, this.at] = [took, undefined, new Date()];
    this.#due = Date.now() + pause + 2 * cost + GRACE_MS;
    return pause;
  }
}
