/*
 * The oracles on guest memory, which hold however the guest behaves. The compiler reports every
 * load, store and copy in virtio/ and devices/, and the fake host's copies count as theirs. The
 * referee walks each chain for itself, and so knows which bytes the device may touch:
 *
 * - It reads only the available ring and what the chains that it holds offer for reading, and each
 *   byte once. The ring's indices and flags are exempt: they are made to be polled.
 * - It writes only the used ring and what those chains offer for writing, with initialized bytes,
 *   and has marked the pages as dirty by the time that it pauses.
 * - It completes only a chain that it holds, and claims no more bytes than it wrote.
 * - It holds no chain while it is paused, or of a queue that is closed.
 */
#pragma once

#include "base/util.h"

/* Zeroes the guest's RAM, and forgets all. */
void referee_start(void);
/* The guest writes here: referee_start() clears only the pages that were written. */
void referee_note_write(const void *data, size_t length);
/* The host finishes I/O that the device has started. */
void referee_watch(bool on);
/* A measure of the time spent since the start, in bytes copied. */
uint64_t referee_cost(void);
