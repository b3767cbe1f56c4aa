/** A handle on a guest, and the calls that are under way on it. */
import { execFile } from "node:child_process";

import { Channel } from "./channel.js";
import { EndedError, ExpiredError, GuestError, HostError, InvalidError } from "./errors.js";
import { type Argument, type Outcome, call, installedPath, offload } from "./library.js";
import {
  type Command,
  type StartOptions,
  encode,
  encodeAll,
  encodeCommand,
  encodeOptions,
} from "./options.js";
import { onAbort } from "./triggers.js";

/** The function that gives a channel, and its arguments after the guest. */
export type Opening = [name: string, ...parameters: Argument[]];

const START_DETACHED = 1;
const WATCH_OUTPUT_AND_END = 3;
const FORKS_MAX = 1024;

export function execution(command: Command, options: object): Opening {
  return ["exec", encodeCommand(command), encodeOptions(options)];
}

export function watching(commandId: number): Opening {
  return ["detached_watch", commandId, WATCH_OUTPUT_AND_END];
}

/** What the doctor says has failed, if anything. */
async function diagnosis(signal?: AbortSignal): Promise<string> {
  const report = await new Promise<string>((resolve) => {
    execFile(installedPath("bin/thimble"), ["doctor", "--json"], { signal }, (_, stdout) =>
      resolve(stdout),
    );
  });
  signal?.throwIfAborted();
  if (!report.trimEnd().endsWith("}")) return "";
  type Check = Record<"name" | "status" | "detail", string> & { cure: string | null };
  return (JSON.parse(report) as { checks: Check[] }).checks
    .filter(({ status }) => status === "failed")
    .map(({ name, detail, cure }) => `\n${name}: ${detail}${cure ? `\n  to mend it: ${cure}` : ""}`)
    .join("");
}

export class Guest {
  readonly name: string;
  readonly #handle: number;
  readonly #isOwned: boolean;
  readonly #uses = new Map<AbortController, Promise<unknown>>();
  #ending: { stops: boolean; done: Promise<void> } | undefined;

  private constructor(handle: number, isOwned: boolean) {
    this.#handle = handle;
    this.#isOwned = isOwned;
    this.name = call("name", handle).text;
  }

  /** Ends the new guests if the signal came too late to cancel their start. */
  static async #adopt(handles: number[], detach: boolean, signal?: AbortSignal): Promise<Guest[]> {
    const guests = handles.map((handle) => new Guest(handle, !detach));
    if (signal?.aborted) await Promise.allSettled(guests.map((guest) => guest.close(true)));
    signal?.throwIfAborted();
    return guests;
  }

  static async start({ detach = false, signal, ...options }: StartOptions): Promise<Guest> {
    const parameters = [encodeOptions(options), detach ? START_DETACHED : 0];
    const { numbers } = await offload("start", parameters, signal).catch(async (error: unknown) => {
      const mayBeTheHost = [HostError, EndedError, GuestError].some((is) => error instanceof is);
      const found = mayBeTheHost && !(error instanceof ExpiredError) && (await diagnosis(signal));
      throw found ? new HostError((error as Error).message + found) : error;
    });
    const [guest] = (await Guest.#adopt(numbers, detach, signal)) as [Guest];
    for (let index = 0, line; (line = call("warning", guest.#handle, index).text); index++)
      process.emitWarning(line, "ThimbleWarning");
    return guest;
  }

  static async open(name: string): Promise<Guest> {
    return new Guest((await offload("open", [encode(name)])).numbers[0], false);
  }

  async fork(count: number, given: StartOptions): Promise<Guest[]> {
    const { detach = false, signal, name, ...options } = given;
    if (!(count >= 1 && count <= (name ? 1 : FORKS_MAX)))
      throw new InvalidError(`ask for 1 to ${FORKS_MAX} forks, and for only one with a name`);
    const flags = detach ? START_DETACHED : 0;
    const parameters = [this.#handle, encodeOptions(options), flags, count, encodeAll(name || [])];
    return this.#use(signal, async (control) => {
      const { numbers } = await offload("fork", parameters, control.signal);
      return Guest.#adopt(numbers, detach, control.signal);
    });
  }

  /** Keeps the handle open for `work`, whose control is aborted by `signal` and by close(). */
  async #use<T>(
    signal: AbortSignal | undefined,
    work: (control: AbortController) => Promise<T>,
  ): Promise<T> {
    if (this.#ending) throw this.#closedError();
    const control = new AbortController();
    const unlink = onAbort(signal, () => control.abort(signal?.reason));
    try {
      const result = work(control);
      this.#uses.set(control, result);
      return await result;
    } catch (error) {
      control.signal.throwIfAborted();
      throw error;
    } finally {
      this.#uses.delete(control);
      unlink();
    }
  }

  #closedError(): EndedError {
    return new EndedError(`sandbox ${this.name} was closed`);
  }

  call(name: string, parameters: Argument[], signal?: AbortSignal): Promise<Outcome> {
    return this.#use(signal, (control) =>
      offload(name, [this.#handle, ...parameters], control.signal),
    );
  }

  async report<T>(name: string, parameters: Argument[], signal?: AbortSignal): Promise<T> {
    return JSON.parse((await this.call(name, parameters, signal)).text) as T;
  }

  /** A command that still runs when `work` ends is killed, unless it is a background one. */
  withChannel<T>(
    [name, ...parameters]: Opening,
    signal: AbortSignal | undefined,
    work: (channel: Channel) => Promise<T>,
  ): Promise<T> {
    return this.#use(signal, async (control) => {
      const { numbers } = await offload(name, [this.#handle, ...parameters], control.signal);
      const channel = new Channel(numbers[0], control);
      try {
        control.signal.throwIfAborted();
        return await work(channel);
      } finally {
        channel.close();
      }
    });
  }

  /** Only the first call reports a failure. */
  async close(stops: boolean): Promise<void> {
    if (this.#ending) {
      await Promise.allSettled([this.#ending.done]);
      if (stops && !this.#ending.stops) throw this.#closedError();
      return;
    }
    stops ||= this.#isOwned;
    this.#ending = { stops, done: this.#end(stops) };
    await this.#ending.done;
  }

  async #end(stops: boolean): Promise<void> {
    const unused = Promise.allSettled(this.#uses.values());
    for (const control of this.#uses.keys()) control.abort(this.#closedError());
    try {
      if (stops) await offload("stop", [this.#handle]);
    } finally {
      await unused;
      await offload("close", [this.#handle]);
    }
  }
}
