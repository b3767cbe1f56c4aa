/* The receiver's side of the rounds: writes what comes into the guest's files. For a job. */
#pragma once

#include "host/migrate/offer.h"

struct intake {
    const struct offer *offer;
    /* Each target's file, of its size and all zeros; -1 for a disk that the receiver has. */
    int fds[TARGETS_MAX];
    int state_fd;
};

/*
 * Accepts the offer, and returns once the last state has come. No byte is written outside a
 * target's size, and each read-only disk then has its digest.
 */
int intake_run(struct migration_stream *stream, const struct intake *intake, struct error *err);
