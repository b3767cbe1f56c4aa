/** The package on real guests. test_node_guests.py runs this, in a folder of its own. */
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs/promises";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";

import * as thimble from "../src/index.js";
import { Sandbox } from "../src/index.js";
import { until } from "./waits.js";

/** It ends with this program. */
const busybox = Sandbox.create({ volume: "share:/src:overlay", publish: 80, allow: "a.test" });

test("run takes input, and bounds and checks what comes back", async () => {
  const box = await busybox;
  const options = { input: "é", env: { B: "2" }, cwd: "/tmp" };
  const result = await box.run("cat; echo $B $PWD >&2; exit 3", options);
  assert.deepEqual([result.exitCode, result.stdout, result.stderr], [3, "é", "2 /tmp\n"]);
  const input = randomBytes(1 << 20);
  assert.ok(input.equals((await box.run(["cat"], { input, encoding: "buffer" })).stdout));
  const cut = await box.run("printf '\\377'; seq 9999", { input, maxOutputBytes: 4 });
  assert.deepEqual([cut.stdout, cut.truncated, cut.exitCode], ["\ufffd1\n2", true, 0]);
  await assert.rejects(box.run(["absent"], { check: true }), {
    name: "CommandError",
    message: /127; absent: command not found/,
  });
  const greedy = box.run("dd if=/dev/zero of=/dev/null bs=30M count=1", { memory: 4, check: true });
  await assert.rejects(greedy, thimble.OutOfMemoryError);
});

test("a process streams both ways, and unread output holds it up", async () => {
  const box = await busybox;
  await using cat = await box.popen(["cat"]);
  const data = randomBytes(2 << 20);
  cat.stdin.end(data);
  await until(() => cat.stdout.readableLength >= cat.stdout.readableHighWaterMark);
  await box.run(["true"]);
  assert.ok(cat.stdout.readableLength <= 2 * cat.stdout.readableHighWaterMark);
  const [status, output] = await Promise.all([cat.wait(), buffer(cat.stdout)]);
  assert.ok(status.exitCode === 0 && output.equals(data));

  const loud = "cat; head -c 300000 /dev/zero; head -c 300000 /dev/zero >&2; exit 4";
  await using ignored = await box.popen(loud, { stdin: false });
  await once(ignored.stdout, "readable");
  ignored.stdout.destroy();
  assert.equal((await ignored.wait()).exitCode, 4);

  const flood = await box.popen(["yes"]);
  await until(() => flood.stdout.readableLength >= flood.stdout.readableHighWaterMark);
  await flood.close();
  await assert.rejects(flood.wait(), thimble.EndedError);
});

test("a timeout ends a process whose unread stderr holds it up", async () => {
  await using noisy = await (await busybox).popen("yes >&2", { timeout: 2000 });
  assert.equal(await text(noisy.stdout), "");
  assert.ok(noisy.stderr.readableLength < 8 << 20);
  assert.ok((await noisy.wait()).timedOut);
});

test("a process has a terminal and takes signals", async () => {
  const terminal = { columns: 80, rows: 24 };
  const box = await busybox;
  await using shell = await box.popen("read line; stty size; exec sleep 1000", { terminal });
  shell.resize(100, 30);
  shell.stdin.write("\n");
  for await (const line of createInterface({ input: shell.stdout })) if (line === "30 100") break;
  shell.kill();
  assert.equal((await shell.wait()).signal, "SIGTERM");
  shell.kill();
});

test("files", async () => {
  const box = await busybox;
  const { files } = box;
  const name = Buffer.from("a b\n\xff", "latin1");
  const within = (folder: string) => Buffer.concat([Buffer.from(folder), name]);
  await files.write(within("/new/deep/"), "é");
  await box.run("cd /new; ln -s deep link; chmod 700 deep/*", { check: true });
  assert.equal(await files.readText(within("/new/link/")), "é");
  const [entry] = await files.list("/new/link");
  assert.deepEqual([entry?.nameBytes, entry?.sizeBytes, entry?.mode], [name, 2, 0o100700]);
  assert.deepEqual(
    (await files.list("/new")).map((each) => [each.name, each.isDirectory, each.isSymbolicLink]),
    [
      ["deep", true, false],
      ["link", false, true],
    ],
  );
  const followed = await files.stat("/new/link");
  assert.deepEqual([followed.name, followed.isDirectory], ["link", true]);
  await files.download("/new", "copy");
  await files.upload("copy/deep", "/back");
  assert.deepEqual(await files.readBytes(within("/back/")), Buffer.from("é"));
  await files.write("/new/empty", "");
  await assert.rejects(files.write("/new/empty", "", { user: "1000" }), { code: "EACCES" });

  await assert.rejects(files.remove("/new"), { name: "FileError", code: "ENOTEMPTY" });
  await assert.rejects(files.readBytes("/dev/zero", { maxBytes: 100 }), thimble.OutputLimitError);
  await files.remove("/new", { recursive: true });
  await assert.rejects(files.stat("/new"), { code: "ENOENT", path: "/new" });
  await assert.rejects(box.runCode("1"), { name: "GuestError", message: /needs python3/ });
});

test("a background command serves a port", async () => {
  const box = await busybox;
  const id = await box.spawn("echo up; exec nc -ll -p 80 -e echo hello");
  await using watcher = await box.attach(id);
  assert.equal(String(await once(watcher.stdout, "data")), "up\n");
  await watcher.close();
  const port = await box.hostPort(80);
  await until(async () => (await text(connect(port, "127.0.0.1")).catch(String)) === "hello\n");
  await box.kill(id);
  assert.deepEqual(
    (await box.ps()).map((command) => [command.id, command.status]),
    [[id, 137]],
  );
  await assert.rejects(box.spawn(["absent"]), thimble.CommandError);
});

test("changes are applied, and rules replaced", async () => {
  const box = await busybox;
  await box.files.write("/src/made", "text");
  assert.deepEqual(
    (await box.diff()).map(({ change }) => change),
    ["added"],
  );
  const patch = await fs.open("patch", "w");
  await box.writePatch(patch);
  await patch.close();
  assert.match(await fs.readFile("patch", "utf8"), /^\+text$/m);
  await box.apply("/src/made");
  assert.equal(await fs.readFile("share/made", "utf8"), "text");
  await box.setRules({ allow: "b.test" });
  assert.match((await box.run("nc a.test 443")).refusals.join(), /a\.test/);
});

test("a commit keeps the files as an image", async () => {
  const box = await busybox;
  await box.files.write("/kept", "1");
  assert.equal((await box.commit("mine")).origin, "commit");
  await using committed = await Sandbox.create({ image: "mine" });
  assert.equal(await committed.files.readText("/kept"), "1");
});

test("code keeps its variables, and a fork draws its own numbers", async () => {
  await using box = await Sandbox.create({ rootfs: process.env.PYTHON_IMAGE });
  const first = await box.runCode("import random\nx = 6\nprint('out')\nx * 7");
  assert.deepEqual([first.stdout, first.text, first.traceback], ["out\n", "42", null]);
  assert.match((await box.runCode("x / 0")).traceback ?? "", /ZeroDivisionError/);
  await assert.rejects(box.runCode("while True: pass", { timeout: 500 }), {
    name: "CommandTimeoutError",
    message: /while True/,
  });
  const [fork] = await box.fork();
  const draw = async (each: Sandbox) => (await each.runCode("x + random.random()")).text;
  const drawn = await Promise.all([box, fork].map(draw));
  assert.ok(drawn[0] !== drawn[1] && drawn.every((number) => number?.startsWith("6.")));
  await fork.close();
  await box.resetCode();
  assert.deepEqual(
    (await box.ps()).map(({ state }) => state),
    ["exited"],
  );
});
