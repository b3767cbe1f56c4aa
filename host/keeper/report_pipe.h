/*
 * A pipe on which a helper sends frames for the record. After each reading it rests, so that a busy
 * guest does not wake the keeper for every one. What comes on it is hostile.
 */
#pragma once

#include "host/common/reactor.h"
#include "protocol/wire.h"

/* As much as a pipe holds. */
#define REPORT_PIPE_BYTES 65536

struct report_pipe {
    struct reactor *reactor;
    void (*take)(struct report_pipe *pipe, const struct frame *frame);
    struct fd_watch watch;
    struct timer rest;
    int resting_fd;
    size_t length;
    char bytes[REPORT_PIPE_BYTES];
};

void report_pipe_init(struct report_pipe *pipe, struct reactor *reactor,
                      void (*take)(struct report_pipe *pipe, const struct frame *frame));
/* Returns the helper's end, or -1 with errno. */
int report_pipe_open(struct report_pipe *pipe);
/* Takes at once what has been sent. */
void report_pipe_attend(struct report_pipe *pipe);
