/** The library's handle on a command while it runs. Guest.withChannel() opens and closes it. */
import { constants } from "node:os";
import { setImmediate } from "node:timers/promises";

import { call, offload } from "./library.js";
import type { Status } from "./results.js";

export type StreamName = "stdout" | "stderr";
/** `data` is valid only until this returns. A promise holds the command up until it settles. */
export type Sink = (stream: StreamName, data: Buffer) => Promise<unknown> | undefined;

const [NONE, STDOUT, STDERR, WRITABLE, EXIT] = [0, 1, 2, 3, 4];
/** After so many, the event loop gets a turn, however much the guest sends. */
const EVENTS_PER_TURN = 16;

const scratch = Buffer.allocUnsafeSlow(1 << 16);

function signalName(number: number): Status["signal"] {
  const names = Object.keys(constants.signals) as NodeJS.Signals[];
  return names.find((name) => constants.signals[name] === number) ?? (number || null);
}

export class Channel {
  readonly #handle: number;
  #input: { rest: Uint8Array; done: () => void } | undefined;
  #isOpen = true;
  /** Of the background command that was started, once follow() has returned. */
  commandId = 0;

  constructor(
    handle: number,
    /** Aborting it kills the command. */
    readonly control: AbortController,
  ) {
    this.#handle = handle;
  }

  /** Calls `done` once the command has taken all, or has ended. One write goes on at a time. */
  write(data: Uint8Array, done: () => void): void {
    this.#input = { rest: data, done };
    this.#offerInput();
  }

  #offerInput(): void {
    const input = this.#input;
    if (!input) return;
    if (this.#isOpen) {
      input.rest = input.rest.subarray(call("process_write", this.#handle, input.rest).numbers[0]);
      if (input.rest.length) return;
    }
    this.#input = undefined;
    input.done();
  }

  /** Does nothing once the command has ended. */
  tell(name: "close_stdin" | "signal" | "resize", ...numbers: number[]): void {
    if (this.#isOpen) call(`process_${name}`, this.#handle, ...numbers);
  }

  /** Passes on input and output until the command ends. */
  async follow(sink: Sink): Promise<Status> {
    const { signal } = this.control;
    for (let count = 1; ; count++) {
      signal.throwIfAborted();
      const [event, length] = call("process_read", this.#handle, scratch).numbers;
      if (event === EXIT) return this.#status();
      if (event === NONE) await offload("process_await", [this.#handle], signal);
      if (event === WRITABLE) this.#offerInput();
      if (event === STDOUT || event === STDERR)
        await sink(event === STDOUT ? "stdout" : "stderr", scratch.subarray(0, length));
      if (count % EVENTS_PER_TURN === 0) await setImmediate();
    }
  }

  async #status(): Promise<Status> {
    const { numbers, text: message } = call("process_status", this.#handle);
    const [exitCode, signal, timedOut, outOfMemory, commandId] = numbers;
    const refusals = await offload("process_refusals", [this.#handle], this.control.signal).then(
      ({ text }) => JSON.parse(text) as string[],
      () => [], // The sandbox may have ended with the command.
    );
    this.commandId = commandId;
    return {
      exitCode,
      signal: signalName(signal),
      timedOut: Boolean(timedOut),
      outOfMemory: Boolean(outOfMemory),
      message,
      refusals,
    };
  }

  /** Not while follow() is under way. */
  close(): void {
    this.#isOpen = false;
    call("close", this.#handle);
    this.#offerInput();
  }
}
