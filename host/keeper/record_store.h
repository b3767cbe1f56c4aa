/* Writes a guest's stored record: see host/common/record_files.h. */
#pragma once

#include "host/common/record_files.h"

struct stored_kind {
    int fd; /* -1 until its next event. */
    uint64_t file_number, file_bytes;
    uint64_t count;
};

struct record_store {
    int directory_fd; /* -1 while nothing is stored. */
    uint64_t count, written_bytes;
    struct stored_kind kinds[EVENT_KIND_COUNT];
};

/* Takes over the directory, which may be -1. */
void record_store_open(struct record_store *store, int directory_fd);
/* After opening a record that an earlier keeper wrote: goes on from its last events. */
void record_store_resume(struct record_store *store);
void record_store_close(struct record_store *store);

/* `line` ends with a newline. Returns false if it could not be stored, as on a full disk. */
bool record_store_add(struct record_store *store, enum event_kind kind, const char *line,
                      size_t length);
