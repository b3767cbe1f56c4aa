/** The package's main class. */
import { type CodeOptions, CodeRunner } from "./code.js";
import { Files } from "./files.js";
import { Guest, execution, watching } from "./guest.js";
import { call, offload } from "./library.js";
import {
  type Abortable,
  type Command,
  type CommandOptions,
  type Options,
  type PopenOptions,
  type RunOptions,
  type StartOptions,
  type Text,
  type Texts,
  encode,
  encodeAll,
  encodeCommand,
  encodeOptions,
  signalNumber,
} from "./options.js";
import { Process } from "./process.js";
import type {
  BackgroundCommand,
  Change,
  CodeResult,
  MigrationReport,
  Report,
  Result,
  SandboxDetails,
  SandboxEvent,
  SandboxReport,
  TrimReport,
} from "./results.js";
import { run, spawn } from "./run.js";

const [RECORD_NONE, RECORD_EVENT] = [0, 1];
/** Reading the record cannot be cancelled, so an abort takes up to this long. */
const RECORD_WAIT_MS = 200;

/** A guest. It ends with close(), with `await using`, or with your process or worker. */
export class Sandbox implements AsyncDisposable {
  readonly name: string;
  readonly files: Files;
  readonly #guest: Guest;
  readonly #code: CodeRunner;

  private constructor(guest: Guest) {
    if (!(guest instanceof Guest)) throw new TypeError("use `await Sandbox.create(options)`");
    this.name = guest.name;
    this.files = new Files(guest);
    this.#guest = guest;
    this.#code = new CodeRunner(guest);
  }

  static async create(options: StartOptions = {}): Promise<Sandbox> {
    return new Sandbox(await Guest.start(options));
  }

  /** A sandbox that runs already. Closing this object leaves it running. */
  static async connect(name: string): Promise<Sandbox> {
    return new Sandbox(await Guest.open(name));
  }

  /** Ends the sandbox if this object started it, and not detached. */
  close(): Promise<void> {
    return this.#guest.close(false);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Ends the sandbox, whoever started it, and closes this object. */
  stop(): Promise<void> {
    return this.#guest.close(true);
  }

  /** Runs a command to its end. A string is a line for /bin/sh. */
  run(command: Command, options: RunOptions & { encoding: "buffer" }): Promise<Result<Buffer>>;
  run(command: Command, options?: RunOptions & { encoding?: BufferEncoding }): Promise<Result>;
  run(command: Command, options?: RunOptions): Promise<Result<string | Buffer>>;
  run(command: Command, options: RunOptions = {}): Promise<Result<string | Buffer>> {
    return run(this.#guest, command, options);
  }

  /** Starts a command whose input and output are streams. */
  async popen(command: Command, options: PopenOptions = {}): Promise<Process> {
    const { stdin = true, terminal, signal, ...rest } = options;
    const size = terminal && `${terminal.columns}x${terminal.rows}`;
    const opening = execution(command, { ...rest, stdin, terminal: size });
    return Process.open(this.#guest, opening, { stdin, signal, timeout: rest.timeout });
  }

  /** Starts a background command, and returns its ID. It goes on through sleep and forks. */
  spawn(command: Command, options: CommandOptions = {}): Promise<number> {
    return spawn(this.#guest, command, options);
  }

  /** Follows a background command, from the oldest output that the guest has kept. */
  attach(commandId: number, { signal }: Abortable = {}): Promise<Process> {
    return Process.open(this.#guest, watching(commandId), { signal });
  }

  async kill(commandId: number, signal: NodeJS.Signals | number = "SIGKILL"): Promise<void> {
    await this.#guest.call("detached_kill", [commandId, signalNumber(signal)]);
  }

  /** The background commands, as `thimble ps --json` gives them. */
  ps({ signal }: Abortable = {}): Promise<BackgroundCommand[]> {
    return this.#guest.report("detached_list", [], signal);
  }

  /** Runs Python in an interpreter that keeps its variables, also after a timeout. */
  runCode(code: string, options: CodeOptions = {}): Promise<CodeResult> {
    return this.#code.run(code, options);
  }

  /** Kills that interpreter. The next runCode() starts another. */
  resetCode({ signal }: Abortable = {}): Promise<void> {
    return this.#code.reset(signal);
  }

  /** The host's port that `publish` leads to that of the guest. */
  async hostPort(guestPort: number): Promise<number> {
    return (await this.#guest.call("host_port", [guestPort])).numbers[0];
  }

  /** Replaces the rules for sites. With none, the sandbox is offline. */
  async setRules(options: Pick<Options, "allow" | "deny"> & Abortable = {}): Promise<void> {
    const { signal, ...rules } = options;
    await this.#guest.call("set_rules", [encodeOptions(rules)], signal);
  }

  /** Saves memory and files, for a later sandbox's `from`. */
  async snapshot(directory: Text, options: Abortable & { diff?: boolean } = {}): Promise<void> {
    await this.#guest.call("snapshot", [encode(directory), options.diff ? 1 : 0], options.signal);
  }

  /** Clones the sandbox as it is now. The options replace inherited ones. */
  fork(count?: 1, options?: StartOptions): Promise<[Sandbox]>;
  fork(count: number, options?: StartOptions): Promise<Sandbox[]>;
  async fork(count = 1, options: StartOptions = {}): Promise<Sandbox[]> {
    return (await this.#guest.fork(count, options)).map((guest) => new Sandbox(guest));
  }

  async pause({ signal }: Abortable = {}): Promise<void> {
    await this.#guest.call("pause", [], signal);
  }

  async resume({ signal }: Abortable = {}): Promise<void> {
    await this.#guest.call("resume", [], signal);
  }

  /** Moves the sandbox's memory to disk, until wake() or its next use. */
  async sleep({ signal }: Abortable = {}): Promise<void> {
    await this.#guest.call("sleep", [], signal);
  }

  async wake({ signal }: Abortable = {}): Promise<void> {
    await this.#guest.call("wake", [], signal);
  }

  /** Gives the sandbox's free memory back to the host. */
  trim({ signal }: Abortable = {}): Promise<TrimReport> {
    return this.#guest.report("trim", [], signal);
  }

  /** Moves the sandbox away, through a command of the host that leads to `thimble receive`. */
  async migrate(command: Command, { signal }: Abortable = {}): Promise<MigrationReport> {
    return this.#guest.report("migrate_through", [encodeCommand(command)], signal);
  }

  /** What the sandbox has changed in its overlay shares. */
  async diff(paths: Texts = [], { signal }: Abortable = {}): Promise<Change[]> {
    return this.#guest.report("diff", [encodeAll(paths)], signal);
  }

  /** Writes them for `git apply`. Gives how many files in a .git were left out. */
  async writePatch(
    file: { fd: number },
    paths: Texts = [],
    { signal }: Abortable = {},
  ): Promise<number> {
    return (await this.#guest.call("diff_patch", [encodeAll(paths), file.fd], signal)).numbers[0];
  }

  /** Makes those changes to the host's files. A conflict is a BusyError, unless `force`. */
  async apply(paths: Texts = [], options: Abortable & { force?: boolean } = {}): Promise<Change[]> {
    return this.#guest.report("apply", [encodeAll(paths), options.force ? 1 : 0], options.signal);
  }

  /** Keeps the sandbox's files as an image of that name. */
  async commit(image: string, { signal }: Abortable = {}): Promise<Report> {
    return this.#guest.report("commit", [encode(image)], signal);
  }

  inspect({ signal }: Abortable = {}): Promise<SandboxDetails> {
    return this.#guest.report("inspect", [], signal);
  }

  stats({ signal }: Abortable = {}): Promise<Report> {
    return this.#guest.report("stats", [], signal);
  }

  /** The record, also after the end. With `follow`, it goes on until the sandbox ends. */
  async *events(options: Abortable & { follow?: boolean } = {}): AsyncGenerator<SandboxEvent> {
    const { follow, signal } = options;
    const [record] = (await offload("record_open", [encode(this.name)], signal)).numbers;
    try {
      for (;;) {
        const read = await offload("record_read", [record, follow ? RECORD_WAIT_MS : 0], signal);
        if (read.numbers[0] === RECORD_EVENT) yield JSON.parse(read.text) as SandboxEvent;
        else if (read.numbers[0] !== RECORD_NONE || !follow) return;
      }
    } finally {
      call("close", record);
    }
  }
}

/** Your sandboxes that have every label, each "KEY" or "KEY=VALUE", as `thimble ls --json`. */
export async function listSandboxes(labels: Texts = []): Promise<SandboxReport[]> {
  return JSON.parse((await offload("list_labelled", [encodeAll(labels)])).text) as SandboxReport[];
}
