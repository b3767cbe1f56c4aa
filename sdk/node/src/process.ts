/** A command while it runs, as three streams. */
import { EventEmitter, once } from "node:events";
import { Readable, Writable } from "node:stream";

import type { Channel, StreamName } from "./channel.js";
import { EndedError } from "./errors.js";
import type { Guest, Opening } from "./guest.js";
import { type PopenOptions, signalNumber } from "./options.js";
import type { Status } from "./results.js";
import { onTimeout } from "./triggers.js";

const UNREAD_BYTES = 1 << 16;

/** Closing it kills the command, unless that is a background one. */
export class Process implements AsyncDisposable {
  readonly stdin: Writable;
  /** As with a pipe, output that you do not read holds the command up in the end. */
  readonly stdout: Readable;
  readonly stderr: Readable;
  readonly #channel: Channel;
  readonly #ended: Promise<Status>;
  /** Emits a stream's name when that takes more. */
  readonly #room = new EventEmitter();
  #holdsUp = true;

  private constructor(channel: Channel, ended: Promise<Status>) {
    this.#channel = channel;
    this.stdout = this.#makeOutput("stdout");
    this.stderr = this.#makeOutput("stderr");
    this.stdin = new Writable({
      write: (data: Buffer, _, done) => {
        try {
          channel.write(data, done);
        } catch (error) {
          channel.control.abort(error);
        }
      },
      final: (done) => {
        channel.tell("close_stdin");
        done();
      },
    });
    const streams = [this.stdin, this.stdout, this.stderr];
    // wait() reports a failure too, so a stream that nobody watches must not end the program.
    for (const stream of streams) stream.on("error", () => undefined);
    this.#ended = ended;
    ended.then(
      () => {
        this.stdin.destroy();
        this.stdout.push(null);
        this.stderr.push(null);
      },
      (error: unknown) => streams.forEach((stream) => stream.destroy(error as Error)),
    );
  }

  /** @internal */
  static open(
    guest: Guest,
    opening: Opening,
    { stdin, signal, timeout = Infinity }: Pick<PopenOptions, "stdin" | "signal" | "timeout">,
  ): Promise<Process> {
    return new Promise((resolve, reject) => {
      const ended: Promise<Status> = guest.withChannel(opening, signal, (channel) => {
        const process = new Process(channel, ended);
        if (!stdin) process.stdin.end();
        resolve(process);
        const stopTimer = onTimeout(timeout, () => process.#stopHoldingUp());
        return channel.follow((stream, data) => process.#deliver(stream, data)).finally(stopTimer);
      });
      ended.catch(reject);
    });
  }

  #makeOutput(name: StreamName): Readable {
    const tellOfRoom = () => void this.#room.emit(name);
    return new Readable({ highWaterMark: UNREAD_BYTES, read: tellOfRoom }).on("close", tellOfRoom);
  }

  #deliver(name: StreamName, data: Buffer): Promise<unknown> | undefined {
    const stream = this[name];
    if (stream.destroyed || stream.push(Buffer.from(data)) || !this.#holdsUp) return;
    return once(this.#room, name, { signal: this.#channel.control.signal });
  }

  /** The library kills an overdue command only in a read, and then gives what has already come. */
  #stopHoldingUp(): void {
    this.#holdsUp = false;
    this.#room.emit("stdout");
    this.#room.emit("stderr");
  }

  /** How the command ended. This drops the output of each stream that nothing is reading. */
  wait(): Promise<Status> {
    for (const stream of [this.stdout, this.stderr])
      if (!stream.listenerCount("data") && !stream.listenerCount("readable")) stream.resume();
    return this.#ended;
  }

  /** Sends a signal, unless the command has ended. */
  kill(signal: NodeJS.Signals | number = "SIGTERM"): void {
    this.#channel.tell("signal", signalNumber(signal));
  }

  resize(columns: number, rows: number): void {
    this.#channel.tell("resize", columns, rows);
  }

  async close(): Promise<void> {
    this.#channel.control.abort(new EndedError("the process was closed"));
    await Promise.allSettled([this.#ended]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
