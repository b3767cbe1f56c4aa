/*
 * The host's side of copies into and out of a guest. Each copy holds one whole PUT or GET on a
 * connection to init that has no answer outstanding, and blocks; the caller then closes the
 * connection. Any thread. The CMake target is `copy`. docs/copying.md says what a copy keeps.
 */
#pragma once

#include "protocol/tree.h"

#define COPY_DEFAULT_MAX_BYTES   (16 * GIB)
#define COPY_DEFAULT_MAX_ENTRIES UINT64_C(1000000)

struct copy_request {
    const char *source;
    const char *destination;
    const char *user;     /* In: the owner in the guest, USER[:GROUP]; NULL for root. */
    uint64_t max_bytes;   /* Out: the most that the guest may send; 0 for the default. */
    uint64_t max_entries; /* Out: likewise. */
    int tar_fd;           /* The host's side, for the copies of host/copy/tar.h. */
    void *context;        /* Likewise, for any other kind. */
};

typedef int copy_function(struct wire_link *link, const struct copy_request *request,
                          struct copy_totals *totals, struct error *err);

/*
 * If the destination is a directory, the source goes inside it under its own name, and otherwise it
 * becomes the destination. A source that ends in "/." gives its content.
 */
copy_function copy_to_guest;

/* Likewise. Whatever the guest sends, nothing is written outside the destination. */
copy_function copy_from_guest;

/* The steps of a copy. */

/* Asks the guest what it can take, and sends a PUT. The caller then writes the tree. */
int copy_begin_put(struct wire_link *link, const struct copy_request *request, const char *name,
                   bool *is_level_2, struct error *err);
int copy_finish_put(struct wire_link *link, struct error *err);

/* Sends a GET, and fills `target`, whose name is kept in `name`. The caller then reads the tree. */
int copy_begin_get(struct wire_link *link, const struct copy_request *request,
                   struct tree_target *target, char name[PATH_MAX], struct error *err);
