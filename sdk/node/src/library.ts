/** libthimble, through the add-on. addon/node_calls.c has the functions and their parameters. */
import path from "node:path";

import * as errors from "./errors.js";
import { onAbort } from "./triggers.js";

export type Argument = number | Uint8Array;

export interface Outcome {
  code: number;
  text: string;
  numbers: [number, number, number, number, number];
}

interface Addon {
  call(name: string, parameters: Argument[]): Outcome;
  begin(name: string, parameters: Argument[], id: number): Promise<Outcome>;
  cancel(id: number): void;
}

const ERRORS: Record<number, typeof errors.ThimbleError> = {
  1: errors.HostError,
  2: errors.InvalidError,
  3: errors.NotFoundError,
  4: errors.BusyError,
  5: errors.ExpiredError,
  6: errors.EndedError,
  7: errors.GuestError,
  9: errors.UndecidedError,
};

let loaded: Addon | undefined;
let lastJobId = 0;

/** A file of the installation: the package's own, unless THIMBLE_HOME names another. */
export function installedPath(relative: string): string {
  return path.resolve(process.env.THIMBLE_HOME || path.join(__dirname, "../native"), relative);
}

function addon(): Addon {
  if (!loaded) {
    const module = { exports: {} };
    try {
      process.dlopen(module, installedPath("lib/thimble.node"));
    } catch (error) {
      const cure = process.env.THIMBLE_HOME ? "unset THIMBLE_HOME" : "install the package again";
      throw new errors.HostError(`${(error as Error).message}; ${cure}`);
    }
    loaded = module.exports as Addon;
  }
  return loaded;
}

function checked(outcome: Outcome): Outcome {
  if (outcome.code) throw new (ERRORS[outcome.code] ?? errors.ThimbleError)(outcome.text);
  return outcome;
}

/** For a function that never waits. */
export function call(name: string, ...parameters: Argument[]): Outcome {
  return checked(addon().call(name, parameters));
}

/** Runs a function on a thread. `signal` cancels it, but it may be too late: then it succeeds. */
export async function offload(
  name: string,
  parameters: Argument[],
  signal?: AbortSignal,
): Promise<Outcome> {
  const id = ++lastJobId;
  const unlink = onAbort(signal, () => addon().cancel(id));
  try {
    const outcome = await addon().begin(name, parameters, id);
    if (outcome.code) signal?.throwIfAborted();
    return checked(outcome);
  } finally {
    unlink();
  }
}
