/* Writes a trace with write() alone, which every filter allows. One thread at a time. */
#pragma once

#include "tools/trace/format.h"

#define WRITER_BUFFER_BYTES MIB

struct writer {
    int fd;
    int error; /* The errno of a write that failed. */
    bool ended, full;
    uint64_t limit_bytes, written_bytes;
    uint32_t crc; /* Of what was written. */
    size_t used_bytes;
    uint8_t buffer[WRITER_BUFFER_BYTES];
};

/* Forgets what was added, of which nothing may have been flushed. */
void writer_start(struct writer *writer, int fd, uint64_t limit_bytes);
/* A record that would pass the limit ends the trace instead. After the end, these do nothing. */
void writer_add(struct writer *writer, const struct record *record);
void writer_flush(struct writer *writer);
void writer_end(struct writer *writer, enum trace_ending ending, int status);
