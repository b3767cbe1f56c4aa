/* Ratios between cases, of one result or of two. */
#pragma once

#include "tools/bench/result.h"

/* Adds to the result's "comparisons" that of two of its cases, by their places. */
void compare_cases(json_t *result, size_t subject, size_t reference);

/* A result that holds each case which the two share, twice, and the ratio of new to old. */
json_t *compare_results(const json_t *old, const json_t *new, struct error *err);
