/*
 * The host's side of copies into and out of a guest. Each call holds one whole PUT or GET on a
 * connection to init that has no answer outstanding, and blocks; the caller then closes the
 * connection. Any thread. The CMake target is `copy`.
 *
 * Both follow `cp -r`: if the destination is a directory, the source goes inside it under its own
 * name, and otherwise it becomes the destination. A source that ends in "/." gives its content.
 * Modes and modification times are kept. Symbolic links below the top are copied and never
 * followed. Devices, sockets and pipes are left out and counted.
 */
#pragma once

#include "guest/tree.h"

#define COPY_DEFAULT_MAX_BYTES   (16 * GIB)
#define COPY_DEFAULT_MAX_ENTRIES UINT64_C(1000000)

struct copy_request {
    const char *source;
    const char *destination;
    const char *user;     /* In: the owner in the guest, USER[:GROUP]; NULL for root. */
    uint64_t max_bytes;   /* Out: the most that the guest may send; 0 for the default. */
    uint64_t max_entries; /* Out: likewise. */
};

int copy_to_guest(struct wire_link *link, const struct copy_request *request,
                  struct copy_totals *totals, struct error *err);

/*
 * Whatever the guest sends, nothing is written outside the destination. The umask applies, set-ID
 * bits are dropped, and a destination that is a symbolic link is refused.
 */
int copy_from_guest(struct wire_link *link, const struct copy_request *request,
                    struct copy_totals *totals, struct error *err);
