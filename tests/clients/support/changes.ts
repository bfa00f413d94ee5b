import { EventEmitter, once } from "node:events";

/** Lets a test wait for a client's state to meet a condition. */
export class Changes {
  readonly #emitter = new EventEmitter();

  notify(): void {
    this.#emitter.emit("change");
  }

  /** Checks `isMet` now and after each change. After a timeout, the error shows `describe()`. */
  async waitUntil(isMet: () => boolean, describe: () => unknown): Promise<void> {
    const signal = AbortSignal.timeout(60_000);
    while (!isMet()) {
      await once(this.#emitter, "change", { signal }).catch(() => {
        throw new Error(`timed out in the state ${JSON.stringify(describe())}`);
      });
    }
  }
}
