/** What commands, files and code give back, all of which is what the guest says; and reports. */
import type { Command } from "./options.js";

export interface Status {
  /** As a shell gives it: 128 + N after signal N, and 126 or 127 if the command could not run. */
  exitCode: number;
  /** What killed the command. It is a number only if the signal has no name. */
  signal: NodeJS.Signals | number | null;
  timedOut: boolean;
  outOfMemory: boolean;
  /** Why the command could not run or was cut short; else empty. */
  message: string;
  /** The sites that the sandbox could not reach meanwhile, each with the cure. */
  refusals: string[];
}

export interface Result<Output = string> extends Status {
  command: Command;
  stdout: Output;
  stderr: Output;
  /** Whether output beyond `maxOutputBytes` was dropped. */
  truncated: boolean;
}

export interface FileInfo {
  name: string;
  /** The name as it is, which matters if it is not UTF-8. */
  nameBytes: Buffer;
  mode: number;
  sizeBytes: number;
  mtimeMs: number;
  uid: number;
  gid: number;
  isDirectory: boolean;
  isSymbolicLink: boolean;
}

export interface CodeResult {
  stdout: string;
  stderr: string;
  /** The repr() of the last expression, unless that is None. */
  text: string | null;
  traceback: string | null;
  /** A PNG for each matplotlib figure that the code left open. */
  figures: Buffer[];
  truncated: boolean;
}

/** An object that the `thimble` command prints with --json, with the same keys. */
export type Report = Record<string, unknown>;

export interface SandboxReport extends Report {
  name: string;
  state: string;
}

export interface SandboxDetails extends SandboxReport {
  started?: string;
  processes: { pid: number; program: string }[];
}

export interface BackgroundCommand extends Report {
  id: number;
  state: "running" | "exited";
  arguments: string[];
  status: number | null;
}

export interface TrimReport extends Report {
  freed_bytes: number;
  resident_bytes: number;
}

export interface MigrationReport extends Report {
  rounds: number;
  sent_bytes: number;
  slow_percent: number;
  pause_ns: number;
  time_ms: number;
}

export interface Change extends Report {
  path: string;
  change: "added" | "modified" | "deleted";
  conflict: boolean;
}

export interface SandboxEvent extends Report {
  event: string;
  utc_timestamp_ms: number;
}
