/*
 * Inputs that are a run of records, each a header with a length and then that many bytes. Linking
 * records.c gives libFuzzer a mutator that adds, drops, moves, splices and edits whole records.
 */
#pragma once

#include "base/util.h"

struct record_format {
    size_t prefix_bytes; /* Before the first record. */
    size_t header_bytes, length_offset;
    size_t length_bytes; /* Little-endian. */
    /* Payloads are arguments for input.h, so random ones make sense and lengths are never bent. */
    bool holds_arguments;
};

/* The target defines this. */
extern const struct record_format record_format;

/* The size of the record at `data`, or 0 if it is not whole. */
size_t record_bytes(const uint8_t *data, size_t left_bytes);
