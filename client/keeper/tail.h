/* The last few lines that a program wrote to a pipe, for saying why it failed. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define TAIL_BYTES 8192

struct tail {
    int fd; /* -1 once the pipe has ended. */
    size_t length;
    char text[TAIL_BYTES + 1];
};

/* Makes a pipe whose reading end, *read_fd, never blocks. Returns the other end. */
int open_output_pipe(int *read_fd, struct error *err);

/* Empties the tail and gives it a new pipe. Returns the end for the program. */
int tail_open(struct tail *tail, struct error *err);

/* Reads once. Returns how many bytes at the end of `text` are new. */
size_t tail_read(struct tail *tail);
/* Reads what a program that has ended left in the pipe. */
void tail_drain(struct tail *tail);

/* Copies the last line that has `wanted` in it and not `unwanted`; either may be NULL. */
bool tail_find_line(const struct tail *tail, const char *wanted, const char *unwanted, char *line,
                    size_t size);
