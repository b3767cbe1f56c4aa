/** Each function here returns one that takes the listener away again. */

/** Node would fire a longer timer at once. */
const TIMER_MAX_MS = 2 ** 31 - 1;

/** Throws if the signal is aborted already. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  signal?.throwIfAborted();
  signal?.addEventListener("abort", listener);
  return () => signal?.removeEventListener("abort", listener);
}

export function onTimeout(delayMs: number, listener: () => void): () => void {
  const timer = delayMs <= TIMER_MAX_MS ? setTimeout(listener, delayMs) : undefined;
  return () => clearTimeout(timer);
}
