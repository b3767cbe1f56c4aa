/** The options of a sandbox and of a command, and how the library gets them. */
import { constants } from "node:os";
import { fileURLToPath } from "node:url";

import { InvalidError, quote } from "./errors.js";

/** Bytes are for a name that is not UTF-8, and a URL is a file: URL. */
export type Text = string | Uint8Array | URL;
export type Texts = Text | readonly Text[];
/** Arguments, or one line for /bin/sh. */
export type Command = string | readonly Text[];
export type Pairs = Readonly<Record<string, string | undefined>> | readonly string[];
/** MiB, or a text such as "2G". */
export type Size = number | string;
/** Milliseconds, or a text such as "10m". */
export type Time = number | string;

export interface Abortable {
  signal?: AbortSignal | undefined;
}

/** Those of a policy, in camel case. */
export interface Options {
  policy?: Text;
  name?: string;
  label?: Pairs;
  image?: string;
  pull?: "missing" | "always" | "never";
  rootfs?: Text;
  from?: Text;
  cold?: boolean;
  cpus?: number;
  cpu?: "host" | "x86-64-v2" | "x86-64-v3";
  memory?: Size;
  hostname?: string;
  kernel?: Text;
  initrd?: Text;
  cmdline?: string;
  init?: string;
  cloudInit?: Text;
  env?: Pairs;
  envFile?: Texts;
  workdir?: string;
  user?: string;
  volume?: Texts;
  hide?: Texts;
  protect?: Texts;
  scratch?: Size;
  workspace?: Text;
  disk?: Texts;
  allow?: Texts;
  deny?: Texts;
  secret?: Texts;
  net?: string;
  dns?: Texts;
  address?: Texts;
  gateway?: Texts;
  publish?: number | string | readonly (number | string)[];
  forward?: Texts;
  timeout?: Time;
  copyLimit?: Size;
  cgroup?: Text;
  jail?: "auto" | "strict";
  idleSleep?: Time;
  trackDirtyPages?: boolean;
  events?: Text;
  console?: Text;
  trace?: Text;
  traceLimit?: Size;
}

export interface StartOptions extends Options, Abortable {
  /** The sandbox outlives its object and your process, until stop() or its `timeout`. */
  detach?: boolean;
}

export interface CommandOptions extends Abortable {
  workdir?: Text;
  /** child_process's name for `workdir`. */
  cwd?: Text;
  /** Adds to the sandbox's variables. */
  env?: Pairs;
  envFile?: Texts;
  user?: string;
  /** For this command, with all that it starts. */
  memory?: Size;
  pidsLimit?: number;
}

export interface RunOptions extends CommandOptions {
  input?: string | Uint8Array;
  /** In milliseconds. */
  timeout?: number;
  /** Rejects with a CommandError unless the exit code is 0. */
  check?: boolean;
  /** By default the output is UTF-8 text, in which bad bytes are replaced. */
  encoding?: BufferEncoding | "buffer";
  /** How much of each stream is kept: 16 MiB by default. */
  maxOutputBytes?: number;
}

export interface PopenOptions extends CommandOptions {
  /** With false, the command's input is empty. */
  stdin?: boolean;
  /** A terminal merges stderr into stdout. */
  terminal?: { columns: number; rows: number };
  /** In milliseconds. */
  timeout?: number;
}

const TIMES = new Set(["timeout", "idleSleep"]);
const NUL = Buffer.of(0);

/** @internal */
export function bytesOf(data: unknown): Uint8Array {
  if (typeof data === "string") return Buffer.from(data);
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  throw new InvalidError(`${quote(data)} is not a string or a Buffer; convert it`);
}

/** @internal */
export function encode(text: unknown): Uint8Array {
  const bytes = bytesOf(text instanceof URL ? fileURLToPath(text) : text);
  if (bytes.includes(0))
    throw new InvalidError("an argument or an option holds a NUL character; remove it");
  return bytes;
}

/** @internal Takes one text too. */
export function encodeAll(texts: unknown): Buffer {
  return Buffer.concat([texts].flat().flatMap((text) => [encode(text), NUL]));
}

/** @internal */
export function encodeCommand(command: Command): Buffer {
  return encodeAll(typeof command === "string" ? ["/bin/sh", "-c", command] : command);
}

function textsOf(value: unknown): unknown[] {
  if (value === undefined || value === null) return [];
  if (typeof value === "number" || typeof value === "boolean") return [String(value)];
  if (Array.isArray(value)) return value.flatMap(textsOf);
  if (Object.prototype.toString.call(value) !== "[object Object]" || value instanceof URL)
    return [value];
  return Object.entries(value as Record<string, string | undefined>).flatMap(([key, item]) => {
    if (key.includes("=")) throw new InvalidError(`the name ${quote(key)} holds a =; remove it`);
    return item === undefined ? [] : [`${key}=${item}`];
  });
}

function timeOf(key: string, milliseconds: number): string | undefined {
  if (!(milliseconds >= 0))
    throw new InvalidError(`${key} is ${milliseconds}; give 0 or more milliseconds`);
  // To the library, 0 would mean no limit.
  return milliseconds === Infinity ? undefined : `${Math.max(1, Math.ceil(milliseconds))}ms`;
}

/** @internal Names and values by turns. A policy file comes first, so that the rest overrides it. */
export function encodeOptions(options: object): Buffer {
  const entries = Object.entries<unknown>({ policy: undefined, ...options });
  return encodeAll(
    entries.flatMap(([key, given]) => {
      const name = key === "cwd" ? "workdir" : key.replace(/[A-Z]/g, "-$&").toLowerCase();
      const value = TIMES.has(key) && typeof given === "number" ? timeOf(key, given) : given;
      return textsOf(value).flatMap((text) => [name, text]);
    }),
  );
}

/** @internal */
export function signalNumber(signal: NodeJS.Signals | number): number {
  if (typeof signal === "number") return signal;
  if (!Object.hasOwn(constants.signals, signal))
    throw new InvalidError(`there is no signal ${quote(signal)}; name one such as "SIGTERM"`);
  return constants.signals[signal];
}
