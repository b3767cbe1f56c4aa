/*
 * A device's whole life, driven by the fuzzer's bytes: requests, the host's doings, resets, pauses,
 * saves and loads, and a guest that writes to registers and rings as it likes. For as long as the
 * guest has kept the rules, each chain must come back once, with its readable buffers unchanged.
 */
#pragma once

#include "fuzz/devices/input.h"
#include "tests/unit/devices/driver.h"

struct target {
    /* Calls guest_attach(). `variant` is the same throughout a session. */
    void (*attach)(uint8_t variant);
    /* The guest offers something, through session_offer(). */
    void (*request)(void);
    /* The host or the control thread does something. */
    void (*host)(void);
    /* Optional: a chain has come back. */
    void (*used)(unsigned queue, const struct used *used);
};

void session_run(const struct target *target, const uint8_t *data, size_t size_bytes);

/*
 * Offers a chain, split as the input says: `head`, then zeros up to `readable_bytes`, then room for
 * `writable_bytes`. The first buffer's address is that of the whole.
 */
void session_offer(unsigned queue, const void *head, size_t head_bytes, size_t readable_bytes,
                   size_t writable_bytes);

/* A path in a directory of the process's own. */
void session_path(char *path, size_t size_bytes, const char *name);
