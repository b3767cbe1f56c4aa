/* Carries out a plan. */
#pragma once

#include "tools/bench/plan.h"

#include <jansson.h>

/* Returns the result. It leaves no process and no file behind, whether or not it succeeds. */
json_t *measure(struct plan *plan, struct error *err);
