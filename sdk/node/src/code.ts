/**
 * The host's side of runCode(). The guest's is the Python package's _interpreter.py, which build.sh
 * copies here. Both packages start and address it alike, so they share a sandbox's variables.
 */
import { readFile } from "node:fs/promises";
import { constants } from "node:os";
import path from "node:path";
import { isDeepStrictEqual } from "node:util";

import {
  CommandError,
  CommandTimeoutError,
  GuestError,
  InvalidError,
  NotFoundError,
  quote,
} from "./errors.js";
import { type Guest, watching } from "./guest.js";
import type { Abortable } from "./options.js";
import { Process } from "./process.js";
import type { BackgroundCommand, CodeResult, SandboxDetails } from "./results.js";
import { runBuiltin, spawn } from "./run.js";
import { onAbort, onTimeout } from "./triggers.js";

export interface CodeOptions extends Abortable {
  /** In milliseconds. */
  timeout?: number;
}

const SOCKET = "thimble-python";
const ARGUMENTS = ["python3", "-c", "import os; exec(os.environ.pop('THIMBLE_PYTHON'))", SOCKET];
const ANSWER_MAX_BYTES = 64 << 20;
const STRUCTURE_MAX_BYTES = 1 << 15;
/** The interpreter keeps 2^20 characters, and one may take two of a string's units. */
const TEXT_MAX_LENGTH = 2 << 20;
const PNG_SIGNATURE = Buffer.from("\x89PNG\r\n\x1a\n", "latin1");
const CANNOT_RUN = [126, 127];
/** However short the timeout of the code, Python gets so long to start. */
const START_MIN_MS = 60_000;
const COMPLAINT_MAX_LENGTH = 1000;
const [QUOTE, BACKSLASH] = Buffer.from('"\\');

/** Millions of small values would fill Node's heap, and that ends the process. */
function isMostlyStrings(json: Buffer): boolean {
  let outsideBytes = 0;
  for (let at = 0; at < json.length && outsideBytes <= STRUCTURE_MAX_BYTES; at++, outsideBytes++) {
    if (json[at] !== QUOTE) continue;
    for (at++; at < json.length && json[at] !== QUOTE; at++) if (json[at] === BACKSLASH) at++;
  }
  return outsideBytes <= STRUCTURE_MAX_BYTES;
}

function fieldsOf(answer: Buffer): Record<string, unknown> {
  try {
    return isMostlyStrings(answer) ? { ...(JSON.parse(answer.toString()) as object) } : {};
  } catch {
    return {};
  }
}

/** @internal */
export function parseAnswer(answer: Buffer): CodeResult {
  const { stdout, stderr, text, traceback, figures, truncated } = fieldsOf(answer);
  const isString = (value: unknown) => typeof value === "string";
  const isText = (value: unknown): value is string =>
    isString(value) && value.length <= TEXT_MAX_LENGTH;
  if (
    isText(stdout) &&
    isText(stderr) &&
    (text === null || isText(text)) &&
    (traceback === null || isText(traceback)) &&
    Array.isArray(figures) &&
    figures.every(isString) &&
    typeof truncated === "boolean"
  ) {
    const images = figures.map((figure) => Buffer.from(figure, "base64"));
    if (images.every((image) => PNG_SIGNATURE.equals(image.subarray(0, PNG_SIGNATURE.length))))
      return { stdout, stderr, text, traceback, figures: images, truncated };
  }
  throw new GuestError(
    "the sandbox's Python ended or broke, and its variables are lost; if it ran out of memory, " +
      "give the sandbox more",
  );
}

/** @internal */
export class CodeRunner {
  readonly #guest: Guest;
  /** The interpreter reseeds its generators when this changes. */
  #identity = "";

  constructor(guest: Guest) {
    this.#guest = guest;
  }

  /** Returns why it failed, which it also does if another caller was quicker. */
  async #start(signal?: AbortSignal): Promise<string> {
    const env = { THIMBLE_PYTHON: await readFile(path.join(__dirname, "interpreter.py"), "utf8") };
    let commandId;
    try {
      commandId = await spawn(this.#guest, ARGUMENTS, { env, signal });
    } catch (error) {
      if (error instanceof CommandError) return error.result.message;
      throw error;
    }
    let complaint = "";
    await using watcher = await Process.open(this.#guest, watching(commandId), { signal });
    watcher.stderr.on("data", (data: Buffer) => {
      complaint = (complaint + data.toString()).slice(-COMPLAINT_MAX_LENGTH);
    });
    await watcher.stdout[Symbol.asyncIterator]().next(); // It says that it is ready, or it ends.
    return quote(complaint);
  }

  /** A background command has no timeout of its own. */
  async #startInTime({ timeout = Infinity, signal }: CodeOptions): Promise<string> {
    const limitMs = Math.max(timeout, START_MIN_MS);
    const late = new GuestError(`the sandbox's Python did not start in ${limitMs} ms`);
    const control = new AbortController();
    const unlink = onAbort(signal, () => control.abort(signal?.reason));
    const stopTimer = onTimeout(limitMs, () => control.abort(late));
    try {
      return await this.#start(control.signal);
    } finally {
      stopTimer();
      unlink();
    }
  }

  /** Gives nothing if no interpreter listens. */
  async #ask(code: string, { timeout, signal }: CodeOptions): Promise<Buffer | undefined> {
    const input = JSON.stringify({ sandbox: this.#identity, code });
    const options = { input, timeout, signal, maxOutputBytes: ANSWER_MAX_BYTES };
    try {
      const { exitCode, message, stdout } = await runBuiltin(this.#guest, ["ask", SOCKET], options);
      if (CANNOT_RUN.includes(exitCode) && message) throw new GuestError(message);
      return exitCode === constants.errno.ECONNREFUSED ? undefined : stdout;
    } catch (error) {
      if (!(error instanceof CommandTimeoutError)) throw error;
      const result = { ...error.result, command: code, stdout: "", stderr: "" };
      throw new CommandTimeoutError(result, error.timeout);
    }
  }

  async run(code: unknown, options: CodeOptions): Promise<CodeResult> {
    if (typeof code !== "string") throw new InvalidError("the code is not a string; convert it");
    if (!this.#identity) {
      const details = await this.#guest.report<SandboxDetails>("inspect", [], options.signal);
      this.#identity = [details.name, details.started, details.processes[0]?.pid].join(" ");
    }
    let answer = await this.#ask(code, options);
    if (!answer) {
      const failure = await this.#startInTime(options);
      if (!(answer = await this.#ask(code, options)))
        throw new GuestError(`runCode needs python3, 3.7 or later, in the image: ${failure}`);
    }
    return parseAnswer(answer);
  }

  async reset(signal?: AbortSignal): Promise<void> {
    const commands = await this.#guest.report<BackgroundCommand[]>("detached_list", [], signal);
    for (const command of commands) {
      if (command.state !== "running" || !isDeepStrictEqual(command.arguments, ARGUMENTS)) continue;
      try {
        await this.#guest.call("detached_kill", [command.id, constants.signals.SIGKILL], signal);
      } catch (error) {
        if (!(error instanceof NotFoundError)) throw error;
      }
    }
  }
}
