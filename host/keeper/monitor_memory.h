/* A job's use of the monitor's PUT /memory, which docs/api.md describes. The monitor is hostile. */
#pragma once

#include "host/keeper/disks.h"

#include <jansson.h>

/* The most that one request may have. */
#define MEMORY_RANGES_MAX 512

/* Some of a guest's pages. */
struct page_set {
    uint64_t *words;
    uint64_t memory_bytes, page_bytes;
    uint64_t bytes;     /* Of the pages in it. */
    uint64_t next_page; /* None before it is. */
};

struct memory_range {
    uint64_t offset, length;
};

struct memory_ranges {
    struct memory_range items[MEMORY_RANGES_MAX];
    size_t count;
    uint64_t bytes;
};

/* It begins empty, and lasts as long as the process. */
int page_set_open(struct page_set *set, uint64_t memory_bytes, struct error *err);
/* Takes out the first pages, up to `max_bytes`, widened to aligned units of a page or more. */
void page_set_take(struct page_set *set, uint64_t unit_bytes, uint64_t max_bytes,
                   struct memory_ranges *ranges);

/* Makes the set those pages that may be other than zeros. */
int memory_list_used(struct page_set *set, struct error *err);
/* Adds the pages written since the last call. A disk's count grows whenever it may have changed. */
int memory_list_dirty(struct page_set *set, bool holds_disks, unsigned slow_percent,
                      uint64_t disk_writes[DISKS_MAX], struct error *err);

/* `path` starts at the monitor's directory. It and `ranges` may be NULL. */
int memory_ask(const char *action, const char *path, const struct memory_ranges *ranges,
               struct error *err);
/* Reads a file that the monitor has written there. Returns its length, or as much as fits. */
ssize_t memory_read_file(const char *path, void *bytes, size_t size, struct error *err);
