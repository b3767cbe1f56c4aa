/** The files of a sandbox. */
import { constants } from "node:fs";
import { basename } from "node:path";
import { setImmediate } from "node:timers/promises";

import { FileError, GuestError } from "./errors.js";
import type { Guest } from "./guest.js";
import { type Abortable, type RunOptions, type Text, bytesOf, encode } from "./options.js";
import type { FileInfo } from "./results.js";
import { runBuiltin } from "./run.js";

export interface FileOptions extends Abortable {
  /** Replaces the sandbox's. */
  user?: string;
  /** In milliseconds. Without one, the guest may take for ever. */
  timeout?: number;
}

export interface ReadOptions extends FileOptions {
  /** More than this is an OutputLimitError. */
  maxBytes?: number;
}

const MAX_FILE_BYTES = 128 << 20;
/** An entry takes several times its bytes in Node's heap, which is limited. */
const MAX_LISTING_BYTES = 16 << 20;
const ENTRY_MAX_BYTES = 8192;
const ENTRIES_PER_TURN = 1000;
const ERRNO_MAX = 123;
/** The mode, the size, the time in seconds and nanoseconds, the user and the group. */
const ENTRY_HEAD = /^(?:-?\d{1,20} ){6}/;

function parseEntry(entry: Buffer): FileInfo {
  const head = entry.length <= ENTRY_MAX_BYTES && ENTRY_HEAD.exec(entry.toString("latin1"))?.[0];
  if (!head) throw new GuestError("the guest sent a malformed listing");
  const numbers = head.split(" ").map(Number);
  const [mode = 0, sizeBytes = 0, seconds = 0, nanoseconds = 0, uid = 0, gid = 0] = numbers;
  const nameBytes = entry.subarray(head.length);
  return {
    name: nameBytes.toString(),
    nameBytes,
    mode: mode & 0xffff,
    sizeBytes,
    mtimeMs: seconds * 1e3 + nanoseconds / 1e6,
    uid,
    gid,
    isDirectory: (mode & constants.S_IFMT) === constants.S_IFDIR,
    isSymbolicLink: (mode & constants.S_IFMT) === constants.S_IFLNK,
  };
}

/** @internal */
export async function parseListing(listing: Buffer): Promise<FileInfo[]> {
  const entries: FileInfo[] = [];
  for (let start = 0, end; (end = listing.indexOf(0, start)) >= 0; start = end + 1) {
    const entry = parseEntry(listing.subarray(start, end));
    if (/^\.{0,2}$|\//.test(entry.name))
      throw new GuestError("the guest listed a name that no folder can hold");
    if (entries.push(entry) % ENTRIES_PER_TURN === 0) await setImmediate();
  }
  return entries.sort((a, b) => Number(a.name > b.name) - Number(a.name < b.name));
}

/** A relative path starts at the sandbox's `workdir`, and access is as its `user`. */
export class Files {
  readonly #guest: Guest;

  /** @internal */
  constructor(guest: Guest) {
    this.#guest = guest;
  }

  async #builtin(name: string, path: Text, options: RunOptions): Promise<Buffer> {
    const { exitCode, message, stdout } = await runBuiltin(this.#guest, [name, path], options);
    if (exitCode > ERRNO_MAX) throw new GuestError(message || `the guest's ${name} was killed`);
    if (exitCode) throw new FileError(exitCode, Buffer.from(encode(path)).toString());
    return stdout;
  }

  /** Up to 128 MiB by default. */
  async readBytes(path: Text, options: ReadOptions = {}): Promise<Buffer> {
    const { maxBytes = MAX_FILE_BYTES, ...rest } = options;
    return this.#builtin("read", path, { ...rest, maxOutputBytes: maxBytes });
  }

  async readText(
    path: Text,
    options: ReadOptions & { encoding?: BufferEncoding } = {},
  ): Promise<string> {
    const { encoding, ...rest } = options;
    return (await this.readBytes(path, rest)).toString(encoding);
  }

  /** Makes the missing folders. A file that exists keeps its mode and owner. */
  async write(path: Text, data: string | Uint8Array, options: FileOptions = {}): Promise<void> {
    await this.#builtin("write", path, { ...options, input: bytesOf(data) });
  }

  /** Follows symbolic links. */
  async stat(path: Text, options: FileOptions = {}): Promise<FileInfo> {
    const entry = parseEntry((await this.#builtin("stat", path, options)).subarray(0, -1));
    const nameBytes = Buffer.from(basename(Buffer.from(encode(path)).toString("latin1")), "latin1");
    return { ...entry, name: nameBytes.toString(), nameBytes };
  }

  /** Sorted by name. A symbolic link is listed as itself. */
  async list(path: Text = ".", options: ReadOptions = {}): Promise<FileInfo[]> {
    const { maxBytes = MAX_LISTING_BYTES, ...rest } = options;
    return parseListing(await this.#builtin("list", path, { ...rest, maxOutputBytes: maxBytes }));
  }

  async remove(path: Text, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    const { recursive, ...rest } = options;
    await this.#builtin(recursive ? "remove-tree" : "remove", path, rest);
  }

  /** Copies a file or a tree in, as `thimble cp` does. */
  async upload(hostPath: Text, guestPath: Text, { signal }: Abortable = {}): Promise<void> {
    await this.#guest.call("copy_in", [encode(hostPath), encode(guestPath)], signal);
  }

  /** Copies a file or a tree out. Nothing is written outside `hostPath`. */
  async download(guestPath: Text, hostPath: Text, { signal }: Abortable = {}): Promise<void> {
    await this.#guest.call("copy_out", [encode(guestPath), encode(hostPath)], signal);
  }
}
