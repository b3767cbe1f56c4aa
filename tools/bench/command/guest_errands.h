/* What a case asks of the `thimble` command. Main thread only. */
#pragma once

#include "tools/bench/command/errand.h"

#include <jansson.h>

/* In the case's directory. */
#define ERRAND_EVENTS   "events"
#define ERRAND_SNAPSHOT "snapshot"

/* The guest that is saved or forked, and the others by their number. */
#define PARENT_NAME "parent"
#define GUEST_NAME  "g%zu"

/* Each of these is an errand_init(). A `script` is for the guest's shell, and NULL is `true`. */

void errand_init_run(struct errand *errand, const struct bench_case *subject, enum guest_start how,
                     bool with_events, const char *script);
void errand_init_exec(struct errand *errand, const struct bench_case *subject, const char *name,
                      const char *script);
/* Forks PARENT_NAME into as many guests as the case starts at once. */
void errand_init_fork(struct errand *errand, const struct bench_case *subject);

/* These run to their end. */

/* `thimble start`, with ERRAND_EVENTS. Unless the guest is a clone, the plan's set-up follows. */
int guests_start(const struct bench_case *subject, const char *name, enum guest_start how,
                 struct error *err);

/* The process ID of a guest's monitor, or 0. */
pid_t guests_monitor_pid(const struct bench_case *subject, const char *name);

/* Ends the case's guests, and waits for them and for the builder of a template. */
int guests_end_all(const struct bench_case *subject, struct error *err);
