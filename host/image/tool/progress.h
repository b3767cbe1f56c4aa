/* Tells of a long import on stderr. A short one says nothing. */
#pragma once

#include "base/util.h"

struct progress_position {
    char stage[64];
    uint64_t done_bytes;
    uint64_t total_bytes; /* 0 if it is not known. */
};

struct progress {
    bool is_enabled;
    bool has_open_line;
    uint64_t next_report_ns;
    struct progress_position position;
    void (*forward)(struct progress *progress); /* If set, it is told instead of stderr. */
};

void progress_begin(struct progress *progress, uint64_t total_bytes, const char *format, ...)
    PRINTF_LIKE(3);
void progress_advance(struct progress *progress, uint64_t bytes);

/* Clears the terminal's line. */
void progress_end(struct progress *progress);
