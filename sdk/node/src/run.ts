/** Runs a command to its end, and keeps a bounded part of its output. */
import {
  CommandError,
  CommandTimeoutError,
  ExpiredError,
  InvalidError,
  OutOfMemoryError,
  OutputLimitError,
  quote,
} from "./errors.js";
import { type Guest, execution } from "./guest.js";
import { type Command, type CommandOptions, type RunOptions, bytesOf } from "./options.js";
import type { Result } from "./results.js";

const MAX_OUTPUT_BYTES = 16 << 20;

/** One buffer, since a list of tiny pieces would take far more memory than their bytes. */
class Capture {
  #bytes = Buffer.alloc(0);
  #length = 0;
  isTruncated = false;

  constructor(readonly maxBytes: number) {}

  add(data: Buffer): void {
    const needed = this.#length + data.length;
    if (needed > this.#bytes.length && this.#bytes.length < this.maxBytes)
      this.#bytes = Buffer.concat([this.#bytes], Math.min(2 * needed, this.maxBytes));
    this.#length += data.copy(this.#bytes, this.#length);
    this.isTruncated ||= this.#length < needed;
  }

  take(encoding: BufferEncoding | "buffer"): string | Buffer {
    const kept = this.#bytes.subarray(0, this.#length);
    return encoding === "buffer" ? kept : kept.toString(encoding);
  }
}

function check(result: Result<string | Buffer>): void {
  if (result.exitCode) throw new (result.outOfMemory ? OutOfMemoryError : CommandError)(result);
}

/** A `builtin` command is one of the guest's init, and fails as soon as it gives too much. */
export async function run(
  guest: Guest,
  command: Command,
  given: RunOptions & { builtin?: true },
): Promise<Result<string | Buffer>> {
  const { input, check: isChecked, signal, ...rest } = given;
  const { encoding = "utf8", maxOutputBytes: maxBytes = MAX_OUTPUT_BYTES, ...options } = rest;
  if (!(maxBytes >= 0 && maxBytes === Math.floor(maxBytes)))
    throw new InvalidError(`the limit on output is ${quote(maxBytes)}; give a number of bytes`);
  if (encoding !== "buffer" && !Buffer.isEncoding(encoding))
    throw new InvalidError(`there is no encoding ${quote(encoding)}; give "utf8" or "buffer"`);

  const data = input === undefined ? undefined : bytesOf(input);
  const kept = { stdout: new Capture(maxBytes), stderr: new Capture(maxBytes) };
  const opening = execution(command, { ...options, stdin: Boolean(data) });
  const startMs = performance.now();
  const status = await guest.withChannel(opening, signal, (channel) => {
    if (data) channel.write(data, () => channel.tell("close_stdin"));
    return channel.follow((stream, piece): undefined => {
      kept[stream].add(piece);
      if (options.builtin && kept[stream].isTruncated)
        throw new OutputLimitError(
          `${quote(command)} gave more than the limit of ${maxBytes} bytes`,
        );
    });
  });

  const result = {
    ...status,
    command,
    stdout: kept.stdout.take(encoding),
    stderr: kept.stderr.take(encoding),
    truncated: kept.stdout.isTruncated || kept.stderr.isTruncated,
  };
  if (status.timedOut) {
    const { timeout = Infinity } = options;
    throw performance.now() < startMs + timeout
      ? new ExpiredError(status.message)
      : new CommandTimeoutError(result, timeout);
  }
  if (isChecked) check(result);
  return result;
}

export function runBuiltin(
  guest: Guest,
  command: Command,
  options: RunOptions,
): Promise<Result<Buffer>> {
  const builtin = { ...options, encoding: "buffer", builtin: true } as const;
  return run(guest, command, builtin) as Promise<Result<Buffer>>;
}

/** Returns the ID of the background command. */
export async function spawn(
  guest: Guest,
  command: Command,
  { signal, ...options }: CommandOptions,
): Promise<number> {
  const opening = execution(command, { ...options, detach: true });
  return guest.withChannel(opening, signal, async (channel) => {
    const status = await channel.follow(() => undefined);
    check({ ...status, command, stdout: "", stderr: "", truncated: false });
    return channel.commandId;
  });
}
