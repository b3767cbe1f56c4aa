/** Runs untrusted commands and code in small KVM virtual machines. */
/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />

export type { CodeOptions } from "./code.js";
export {
  BusyError,
  CommandError,
  CommandTimeoutError,
  EndedError,
  ExpiredError,
  FileError,
  GuestError,
  HostError,
  InvalidError,
  NotFoundError,
  OutOfMemoryError,
  OutputLimitError,
  ThimbleError,
  UndecidedError,
} from "./errors.js";
export type { FileOptions, Files, ReadOptions } from "./files.js";
export type * from "./options.js";
export type { Process } from "./process.js";
export type * from "./results.js";
export { Sandbox, listSandboxes } from "./sandbox.js";
