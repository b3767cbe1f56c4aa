/* The last few lines that a program wrote to a pipe, for saying why it failed. */
#pragma once

#include "host/common/reactor.h"

#define TAIL_BYTES 8192

struct tail {
    struct reactor *reactor;
    void (*grew)(struct tail *tail, size_t length); /* So many bytes at the end are new; or NULL. */
    struct fd_watch pipe;
    size_t length;
    char text[TAIL_BYTES + 1];
};

/* Makes a pipe, and watches its reading end, which never blocks. Returns the other end. */
int open_output_pipe(struct reactor *reactor, struct fd_watch *watch, struct error *err);

void tail_init(struct tail *tail, struct reactor *reactor, void (*grew)(struct tail *, size_t));
/* Empties the tail and gives it a new pipe. Returns the end for the program. */
int tail_open(struct tail *tail, struct error *err);
void tail_close(struct tail *tail);

/* Reads at once what is in the pipe. */
void tail_drain(struct tail *tail);

/* Copies the last line that has `wanted` in it and not `unwanted`; either may be NULL. */
bool tail_find_line(const struct tail *tail, const char *wanted, const char *unwanted, char *line,
                    size_t size);
