/**
 * Handles, threads and aborting, against tests/unit/keeper/scripted_monitor.c: its guest answers
 * each command with a count, but never answers "hang". test_node_calls.py runs this.
 */
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import { afterEach, test } from "node:test";
import { Worker } from "node:worker_threads";

import * as thimble from "../src/index.js";
import { Sandbox, listSandboxes } from "../src/index.js";
import { nextEvent, until } from "./waits.js";

const state = process.env.THIMBLE_STATE_DIR ?? "";
const script = (name: string) => path.join(state, "script", name);
const order = (name: string, content = "") => fs.writeFileSync(script(name), content);
const reached = (point: string) => until(() => fs.existsSync(script(`at-${point}`)));
const guests = () => fs.readdirSync(state).flatMap((name) => /^(.+)\.guest$/.exec(name)?.[1] ?? []);
const count = async (box: Sandbox) => Number((await box.run(["count"], { check: true })).stdout);
const threads = () => fs.readdirSync("/proc/self/task");
const descriptors = () => fs.readdirSync("/proc/self/fd");

afterEach(() => {
  for (const name of fs.readdirSync(script(""))) fs.rmSync(script(name), { recursive: true });
  assert.deepEqual(guests(), []);
});

test("options take JavaScript's values", async () => {
  order("policy", '\ufeff{"cpus": 2,\r\n "memory": 64}');
  const box = await Sandbox.create({
    memory: 96,
    policy: new URL(`file://${script("policy")}`),
    label: { job: "a=b", unset: undefined },
    timeout: 900_000.5,
    idleSleep: "1h",
    hostname: undefined,
    cold: true,
  });
  const [listed] = await listSandboxes("job=a=b");
  await box.close();
  assert.deepEqual(
    [listed?.name, listed?.cpus, listed?.memory_bytes, listed?.labels],
    [box.name, 2, 96 << 20, { job: "a=b" }],
  );
  assert.ok(Number(listed?.time_left_ms) <= 900_001);
  const events = [];
  for await (const { event } of box.events()) events.push(event);
  assert.equal(events.at(-1), "end");
});

test("a bad argument is refused with its cause", async () => {
  const bad: [object, RegExp][] = [
    [{ memory: "lots" }, /lots/],
    [{ memroy: 1 }, /memroy/],
    [{ name: "a\0b" }, /NUL/],
    [{ env: { "A=": "b" } }, /holds a =/],
    [{ env: new Map() }, /not a string/],
    [{ timeout: NaN }, /timeout is NaN/],
    [{ policy: script("absent") }, /absent/],
  ];
  for (const [options, message] of bad)
    await assert.rejects(Sandbox.create(options), { name: "InvalidError", message });

  await using box = await Sandbox.create();
  const calls = [
    () => box.run(undefined as never),
    () => box.run([1 as never]),
    () => box.run("count", { input: {} as never }),
    () => box.run("count", { maxOutputBytes: -1 }),
    () => box.run("count", { encoding: "text" as never }),
    () => box.run("count", { stdio: "inherit" } as object),
    () => box.files.write("/file", undefined as never),
    () => box.runCode(undefined as never),
    () => box.hostPort(2 ** 32 + 80),
    () => box.attach("1" as never),
    () => box.kill(1, "toString" as never),
    () => box.fork(0),
    () => box.fork(1.5),
    () => box.fork(2, { name: "same" }),
  ];
  for (const call of calls) await assert.rejects(call, thimble.InvalidError, String(call));
  assert.equal(await count(box), 1);
});

test("each kind of failure has its class", async () => {
  await assert.rejects(Sandbox.connect("nobody"), thimble.NotFoundError);
  await using box = await Sandbox.create({ name: "one" });
  await assert.rejects(Sandbox.create({ name: "one" }), thimble.BusyError);
  await assert.rejects(box.run(["hang"], { timeout: 0 }), thimble.CommandTimeoutError);
  order("fail-exec");
  await assert.rejects(count(box), thimble.GuestError);
  fs.rmSync(script("fail-exec"));

  await using other = await Sandbox.connect("one");
  await box.stop();
  await assert.rejects(count(other), thimble.EndedError);
  await assert.rejects(count(box), { name: "EndedError", message: /was closed/ });

  await assert.rejects(async () => {
    await using brief = await Sandbox.create({ timeout: 500 });
    await brief.run(["hang"], { timeout: 100_000 });
  }, thimble.ExpiredError);
});

test("a detached sandbox outlasts its object", async () => {
  const first = await Sandbox.create({ name: "kept", detach: true });
  await count(first);
  await first.close();
  await assert.rejects(first.stop(), thimble.EndedError);
  await (await Sandbox.connect("kept")).close();
  const again = await Sandbox.connect("kept");
  assert.equal(await count(again), 2);
  await again.stop();
  await until(() => guests().length === 0);
});

test("forks, clones and a sleeper go on from where the sandbox was", async () => {
  await using box = await Sandbox.create();
  await count(box);
  await box.snapshot(script("saved"));
  await box.pause();
  await assert.rejects(count(box), thimble.BusyError);
  await box.resume();
  await box.sleep();
  assert.equal((await box.inspect()).state, "asleep");
  await box.wake();
  assert.equal((await box.stats()).state, "running");
  const all = [
    ...(await box.fork(1, { name: "named" })),
    ...(await box.fork(2)),
    await Sandbox.create({ from: script("saved") }),
  ];
  await box.close();
  assert.equal(all[0]?.name, "named");
  assert.deepEqual(await Promise.all(all.map(count)), [2, 2, 2, 2]);
  await Promise.all(all.map((each) => each.close()));
});

test("trim says what came back", async () => {
  await using box = await Sandbox.create({ memory: 192 });
  await box.run(["bloat"], { check: true });
  assert.ok((await box.trim()).freed_bytes > 90 << 20);
});

test("a sandbox migrates through a command, and stays if that fails or is aborted", async () => {
  await using box = await Sandbox.create({ memory: 4 });
  await assert.rejects(box.migrate([]), thimble.InvalidError);
  await assert.rejects(box.migrate("exit 1"), /ended early/);
  const control = new AbortController();
  const silent = box.migrate(`touch ${script("at-command")}; cat >/dev/null`, control);
  await reached("command");
  control.abort();
  await assert.rejects(silent, { name: "AbortError" });
  assert.equal(await count(box), 1);

  const figures = await box.migrate([
    `${process.env.THIMBLE_HOME}/bin/thimble`,
    "receive",
    "moved",
  ]);
  assert.ok(figures.sent_bytes > 0);
  await assert.rejects(count(box), thimble.EndedError);
  const moved = await Sandbox.connect("moved");
  assert.equal(await count(moved), 2);
  await moved.stop();
});

test("calls share a sandbox, and closing it ends them", async () => {
  await using box = await Sandbox.create();
  const counts = await Promise.all(Array.from({ length: 40 }, () => count(box)));
  assert.equal(new Set(counts).size, 40);
  const process = await box.popen(["hang"]);
  const waits = [process.wait(), text(process.stdout), box.run(["hang"])];
  const ends = waits.map((wait) => assert.rejects(wait, thimble.EndedError));
  await Promise.all([box.close(), box.close(), ...ends]);
});

test("long waits leave libuv's threads free", async () => {
  await using box = await Sandbox.create();
  const processes = await Promise.all(Array.from({ length: 16 }, () => box.popen(["hang"])));
  order("hold-boot");
  const starts = Array.from({ length: 8 }, () => Sandbox.create());
  await until(() => guests().length === 9);
  await fs.promises.rm(script("hold-boot"));
  await Promise.all([...processes, ...(await Promise.all(starts))].map((each) => each.close()));
});

test("an aborted start or fork leaves nothing", async () => {
  const reason = new Error("enough");
  const abortAt = async (point: string, begin: (signal: AbortSignal) => Promise<unknown>) => {
    const control = new AbortController();
    order(`hold-${point}`);
    const refused = assert.rejects(begin(control.signal), reason);
    await reached(point);
    control.abort(reason);
    await refused;
    fs.rmSync(script(`hold-${point}`));
  };
  await assert.rejects(Sandbox.create({ signal: AbortSignal.abort(reason) }), reason);
  await abortAt("boot", (signal) => Sandbox.create({ signal }));
  assert.deepEqual(guests(), []);
  await using box = await Sandbox.create();
  await abortAt("start", (signal) => box.fork(2, { signal }));
  assert.deepEqual(guests(), [box.name]);
});

test("a start that is aborted when it has just succeeded is undone", async () => {
  const control = new AbortController();
  const before = threads();
  const start = Sandbox.create({ name: "late", detach: true, signal: control.signal });
  // The event loop does not hear that the start's thread has ended.
  while (threads().some((thread) => !before.includes(thread)));
  assert.deepEqual(guests(), ["late"]);
  control.abort();
  await assert.rejects(start, { name: "AbortError" });
  await until(() => guests().length === 0);
});

test("an aborted command is killed, and the record can be followed", async () => {
  await using box = await Sandbox.create();
  const control = new AbortController();
  const { signal } = control;
  const ends = [box.run(["hang"], { signal }), nextEvent(box, ({ event }) => !event, signal)].map(
    (call) => assert.rejects(call, { name: "AbortError" }),
  );
  await nextEvent(box, ({ event }) => event === "command");
  control.abort();
  await Promise.all(ends);
  assert.equal((await nextEvent(box, ({ event }) => event === "command_end")).outcome, "abandoned");
});

test("a hundred sandboxes, twenty at a time, leave no descriptor or thread", async () => {
  const [threadCount, descriptorCount] = [threads().length, descriptors().length];
  const lane = async () => {
    for (let round = 0; round < 5; round++) {
      await using box = await Sandbox.create();
      await using process = await box.popen(["count"]);
      assert.equal(await text(process.stdout), "1");
      assert.equal(await count(box), 2);
    }
  };
  await Promise.all(Array.from({ length: 20 }, lane));
  assert.ok(descriptors().length <= descriptorCount);
  await until(() => threads().length <= threadCount);
});

test("a worker's sandboxes end with it, but not one that it connected to", async () => {
  await using box = await Sandbox.create();
  const code = `(async () => {
    const { Sandbox } = require(${JSON.stringify(require.resolve("../src/index.js"))});
    await (await Sandbox.connect("${box.name}")).popen(["hang"]);
    await (await Sandbox.create()).popen(["hang"]);
    require("node:fs").writeFileSync(${JSON.stringify(script("hold-boot"))}, "");
    await Sandbox.create();
  })()`;
  const worker = new Worker(code, { eval: true });
  await Promise.race([reached("boot"), once(worker, "exit")]);
  assert.equal(guests().length, 3);
  await worker.terminate();
  assert.deepEqual(guests(), [box.name]);
  assert.equal(await count(box), 1);
});

test("a workspace that could not be written out fails the closing", async () => {
  const box = await Sandbox.create({ workspace: script("workspace"), scratch: 16 });
  order("fail-shutdown");
  await assert.rejects(box.close(), thimble.HostError);
  await box.close();
});
