/* Holds a running monitor against its report, by what the kernel says of it. */
#pragma once

#include "tools/surface/surface_report.h"

struct check {
    pid_t pid;
    const struct model *model;
    const json_t *report;
    json_t *results;
};

/*
 * Fills in what a monitor does not say: which engine its host allowed for `auto`, and whether its
 * API was asked to restore from a page fault handler.
 */
void check_settle_config(struct config *config, pid_t pid);

/* Returns [{"subject", "aspect", "verdict", "detail"}...]. */
json_t *check_process(pid_t pid, const struct model *model, const json_t *report,
                      struct error *err);

/* For check.c and check_jail.c. */

#define VERDICT_AGREES    "agrees"
#define VERDICT_DIFFERS   "differs"
#define VERDICT_UNCHECKED "unchecked"

void check_note(struct check *check, const char *subject, const char *aspect, const char *verdict,
                const char *format, ...) PRINTF_LIKE(5);
/* The text after "KEY:\t" in a thread's status, in a buffer that the next call reuses; or "". */
const char *check_status(pid_t pid, pid_t thread, const char *key);
void check_jail(struct check *check);
