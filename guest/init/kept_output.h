/*
 * The latest output of a detached command, with both streams in the order in which they came. An
 * offset counts all bytes since the command's start. Adding never waits: old bytes make room, this
 * command's or, when all together have too many, those of the command that has most.
 */
#pragma once

#include "base/util.h"

struct output_page;

/* It starts zeroed. */
struct kept_output {
    struct kept_output *next;
    struct output_page *oldest, *newest;
    uint64_t start, end; /* The offsets of what is kept. */
};

/* Bytes of one stream. They last until the next call that adds to any command's output. */
struct output_run {
    const char *bytes;
    size_t length;
    bool is_stderr;
};

void kept_output_open(struct kept_output *output);
void kept_output_close(struct kept_output *output);

void kept_output_add(struct kept_output *output, bool is_stderr, const char *bytes, size_t length);

/* The run that begins at `offset`, which must be kept. */
struct output_run kept_output_at(const struct kept_output *output, uint64_t offset);
