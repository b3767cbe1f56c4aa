/*
 * A file, pipe or socket that takes whole lines and never blocks. Control thread only.
 *
 * A pipe takes up to PIPE_BUF bytes whole or not at all. If it takes only a part of a longer line,
 * the rest goes out before any later line does.
 */
#pragma once

#include "vmm/config/arena_json.h"

#define SINK_LINE_BYTES (ARENA_TEXT_BYTES_MAX + 64 * KIB)

struct sink {
    int fd; /* -1 if there is none. */
    uint64_t lost_lines;
    size_t sent, length; /* Of `line`. */
    char line[SINK_LINE_BYTES];
};

/* Returns a non-blocking descriptor that appends to `path`. */
int sink_open_path(const char *path, struct error *err);

/* These return whether the line is out or on its way. Only sink_write() counts it as lost if not.
 */
bool sink_offer(struct sink *sink, const json_t *line);
bool sink_write(struct sink *sink, const json_t *line);
