/*
 * Records every device that the process creates. A device's code runs on its own thread, on vCPU
 * threads and on the control thread; here they take turns, so that its records have one order.
 */
#pragma once

#include "base/error.h"

#define RECORDER_LEAST_BYTES (64 * KIB)

/* Before the first device. Replaces an earlier trace, and no other file. */
int recorder_open(const char *path, uint64_t limit_bytes, struct error *err);
/* Every thread that runs a device's code must keep this open. */
int recorder_fd(void);
/* On a vCPU's thread. */
void recorder_set_cpu(unsigned index);
/* Any thread, even after a crash. Says why if the trace is not whole; fails if it has no end. */
int recorder_close(int exit_status);
