/* The one trace that a process records. The control thread opens and claims it, in that order. */
#pragma once

#include "base/error.h"
#include "tools/trace/format.h"

#define TRACE_FILE_LEAST_BYTES (64 * KIB)

/* Before the first device. Takes an earlier trace that is not in use, and no other file. */
int trace_file_open(const char *path, uint64_t limit_bytes, struct error *err);
/* Forgets the set-up of a start that has failed. */
void trace_file_rewind(void);
/* Before any device runs. An earlier trace is left as it is until now. */
int trace_file_claim(struct error *err);

/* Any thread, which must keep that descriptor open. */

int trace_file_fd(void);
void trace_file_add(const struct record *record);
void trace_file_flush(void);
/* Even after a crash. Says why if the trace is not whole, and fails if it has no end. */
int trace_file_close(int exit_status);
