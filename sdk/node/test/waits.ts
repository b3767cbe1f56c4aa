/** What the tests wait for. pytest ends one that waits too long. */
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

import type { Sandbox, SandboxEvent } from "../src/index.js";

/** Polls for a state that no event announces. */
export async function until(condition: () => unknown): Promise<void> {
  while (!(await condition())) await setTimeout(20);
}

export async function nextEvent(
  box: Sandbox,
  matches: (event: SandboxEvent) => boolean,
  signal?: AbortSignal,
): Promise<SandboxEvent> {
  for await (const event of box.events({ follow: true, signal })) if (matches(event)) return event;
  assert.fail("the sandbox ended first");
}
