/*
 * Resolves names as any program of the host would, with getaddrinfo(). That blocks and reads files,
 * so it runs in children of a process that was forked before the jail, and before any secret was
 * read. Such a process takes nothing but names.
 */
#pragma once

#include "host/common/reactor.h"
#include "host/common/site_rules.h"

#define LOOKUP_ADDRESSES_MAX 8
#define LOOKUPS_MAX          256

struct lookup_answer {
    uint32_t index;
    int failure; /* Of getaddrinfo(). */
    uint32_t count;
    uint8_t addresses[LOOKUP_ADDRESSES_MAX][16];
};

struct lookups {
    struct fd_watch channel;
    void (*answered)(struct lookups *lookups); /* Some name has been; ask again for yours. */
    unsigned pending_count;
    struct lookup {
        char name[EGRESS_NAME_BYTES];
        uint64_t expiry_ns; /* NEVER_NS while it is pending. */
        struct lookup_answer answer;
    } items[LOOKUPS_MAX];
};

/* Set `answered` first. The process keeps none of the descriptors. */
int lookups_start(struct lookups *lookups, struct reactor *reactor, struct error *err);

/* NULL if the answer has yet to come. */
const struct lookup_answer *lookups_find(struct lookups *lookups, const char *name);
