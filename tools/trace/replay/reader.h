/* A trace in memory, which may have come from anybody. */
#pragma once

#include "base/error.h"
#include "tools/trace/format.h"

#define DEVICE_NAME_BYTES 16

struct trace {
    const uint8_t *data;
    size_t size_bytes;     /* Up to the end of the last record that is to be used. */
    uint64_t record_count; /* Those records, among which RECORD_END is not. */
    bool has_end;
    struct record end;
    char names[TRACE_DEVICES_MAX][DEVICE_NAME_BYTES]; /* Empty where there is no device. */
};

/*
 * Checks every record's form, and uses the first `most_records`. With `salvage`, it ignores the
 * checksum and uses what comes before any damage.
 */
int trace_open(struct trace *trace, const uint8_t *data, size_t size_bytes, bool salvage,
               uint64_t most_records, struct error *err);

/* The number of the device with that name, or -1. */
int trace_find_device(const struct trace *trace, const char *name);

#define EVERY_DEVICE (-1)

struct trace_cursor {
    const struct trace *trace;
    int device;
    uint64_t index;  /* Of `record`, from 1. */
    size_t at, next; /* Its place in the file, and that of the one after. */
    struct record record;
};

struct trace_cursor trace_cursor(const struct trace *trace, int device);
/* Moves to the device's next record, if there is one. */
bool cursor_next(struct trace_cursor *cursor);
