/* Judges whether a spell of memory pressure can still end by itself. It calls nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pressure_sample {
    uint64_t time_ns;
    uint64_t cache_bytes;
    bool is_writing; /* Pages are on their way to a disk. */

    /* Since the boot. */
    uint64_t reread_bytes;  /* Read again after it was dropped. */
    uint64_t faulted_bytes; /* Read because a program touched it. */
    uint64_t scanned_bytes; /* Looked at by programs that wait for memory. */
    uint64_t freed_bytes;   /* Dropped from the cache to make room. */
};

/* All zeros outside a spell. */
struct pressure_spell {
    struct pressure_sample first;
    struct pressure_sample hopeful; /* The latest to find memory freed, or about to be. */
    uint64_t last_ns;
};

/* Takes a sample of a guest whose cache is squeezed. True ends the spell, and calls for a kill. */
bool pressure_spell_is_hopeless(struct pressure_spell *spell, const struct pressure_sample *now);
