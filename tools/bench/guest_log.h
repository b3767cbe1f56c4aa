/* Reads what init printed, out of all of a launch's output. */
#pragma once

#include "base/util.h"

#include <jansson.h>
#include <stdio.h>

/* The rest of the line that begins with `prefix`, or "". */
void guest_log_value(const char *output, const char *prefix, char *value, size_t size);

/* The kernel's time of the message that is the `index`th to begin with `prefix`, if there is one.
 */
bool guest_log_time(const char *output, const char *prefix, size_t index, uint64_t *time_ns);

/*
 * Every initcall as {"name", "ms"}, the slowest first. `symbols` is a System.map or NULL, for a
 * kernel that prints addresses. The times are the log's, since those in the messages come from a
 * clock that only counts ticks for most of a boot.
 */
json_t *guest_log_initcalls(const char *output, FILE *symbols);
