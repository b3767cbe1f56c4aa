/* Runs that are watched closely, and so are not among the timed ones. */
#pragma once

#include "tools/bench/launch.h"

#include <jansson.h>

/* One run's "profile": its phases, exits and memory; and its initcalls if asked. */
json_t *profile_run(const struct bench_case *subject, bool with_initcalls, struct error *err);
