/** What a hostile guest may send in place of a listing or the interpreter's answer. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { parseAnswer } from "../src/code.js";
import { parseListing } from "../src/files.js";
import { CommandError, GuestError } from "../src/index.js";

const good = { stdout: "", stderr: "", text: null, traceback: null, figures: [], truncated: false };
const answer = (fields: object) => Buffer.from(JSON.stringify({ ...good, ...fields }));

test("an answer is taken only in its own shape", () => {
  const stdout = '\\"{[,'.repeat(1 << 18);
  const png = Buffer.from("89504e470d0a1a0a00", "hex");
  const result = parseAnswer(answer({ stdout, figures: [png.toString("base64")], more: 1 }));
  assert.deepEqual(result, { ...good, stdout, figures: [png] });

  const wrong = [
    { stdout: null },
    { text: 1 },
    { figures: [[]] },
    { figures: ["UE5H"] },
    { truncated: undefined },
    { text: "x".repeat(3 << 20) },
  ];
  const bulky = { more: Array<object>(1 << 18).fill({}) };
  const texts = ["", "null", "[]", '"', "[".repeat(100_000)].map((text) => Buffer.from(text));
  for (const bytes of [...[...wrong, bulky].map(answer), ...texts])
    assert.throws(() => parseAnswer(bytes), GuestError);
});

test("a listing names nothing outside its folder", async () => {
  const list = (...names: string[]) =>
    parseListing(Buffer.from(names.map((name) => `16877 1 -2 0 4 5 ${name}\0`).join("")));
  const names = (await list("b", "7 8", "...", ".\n")).map(({ name }) => name);
  assert.deepEqual(names, [".\n", "...", "7 8", "b"]);
  for (const name of ["", ".", "..", "a/b", "x".repeat(10_000)])
    await assert.rejects(list(name), GuestError);
  await assert.rejects(parseListing(Buffer.from("1 2 3 x 5 6 name\0")), GuestError);
});

test("an error's message shows no control character of the guest's", () => {
  const status = { exitCode: 1, signal: null, timedOut: false, outOfMemory: false, message: "" };
  const stderr = "\x1b[2J\x9b\n".repeat(1000);
  const { message } = new CommandError({ ...status, ...good, refusals: [], command: "x", stderr });
  assert.match(message, /^'x' exited with 1; its stderr ends with [ -~]{500,2000}$/);
});
