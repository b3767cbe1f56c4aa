/** One class for each kind of failure. An aborted call rejects with its signal's reason instead. */
import { getSystemErrorMap, inspect } from "node:util";

import type { Result } from "./results.js";

const STDERR_TAIL_LENGTH = 500;

/** @internal Control characters, which may be the guest's, come out escaped. */
export function quote(value: unknown): string {
  return inspect(value, { breakLength: Infinity, compact: true, maxStringLength: 1000 });
}

/** The base of all the others. */
export class ThimbleError extends Error {
  override readonly name: string = this.constructor.name;
}

/** The host failed, or lacks something such as KVM. */
export class HostError extends ThimbleError {}

/** What was asked for cannot work. */
export class InvalidError extends ThimbleError {}

/** No sandbox, image or background command has that name. */
export class NotFoundError extends ThimbleError {}

/** The name is taken, or the sandbox's state forbids this now. */
export class BusyError extends ThimbleError {}

/** The sandbox has ended, or this object was closed. */
export class EndedError extends ThimbleError {}

/** The sandbox reached its `timeout`. */
export class ExpiredError extends EndedError {}

/** The guest refused, stopped answering or broke the protocol. */
export class GuestError extends ThimbleError {}

/** A migration broke at its last step. The sandbox is paused here, and may run over there. */
export class UndecidedError extends ThimbleError {}

/** A file or a listing is larger than the call's limit. */
export class OutputLimitError extends ThimbleError {}

/** A file in the guest failed. */
export class FileError extends ThimbleError {
  /** As in Node's own errors, such as "ENOENT". */
  readonly code: string;

  constructor(
    errno: number,
    readonly path: string,
  ) {
    const [code, cause] = getSystemErrorMap().get(-errno) ?? ["UNKNOWN", `error ${errno}`];
    super(`${code}: ${cause}, ${quote(path)} in the sandbox`);
    this.code = code;
  }
}

/** A command with `check` failed. */
export class CommandError extends ThimbleError {
  constructor(readonly result: Result<string | Buffer>) {
    const { command, exitCode, message, refusals, stderr } = result;
    const tail =
      typeof stderr === "string"
        ? stderr.slice(-STDERR_TAIL_LENGTH)
        : stderr.subarray(-STDERR_TAIL_LENGTH).toString();
    const causes = [message, ...refusals, tail && `its stderr ends with ${quote(tail)}`];
    super([`${quote(command)} exited with ${exitCode}`, ...causes.filter(Boolean)].join("; "));
  }
}

/** A command with `check` failed because the guest killed a process for lack of memory. */
export class OutOfMemoryError extends CommandError {}

/** A command's time ran out, and it was killed. `result` has its output so far. */
export class CommandTimeoutError extends ThimbleError {
  constructor(
    readonly result: Result<string | Buffer>,
    readonly timeout: number,
  ) {
    super(`${quote(result.command)} did not end within its timeout of ${timeout} ms`);
  }
}
