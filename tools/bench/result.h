/*
 * A result is one JSON document, as docs/bench.md describes it. Tables, pictures and comparisons
 * are made from that alone, and it may have come from any file.
 */
#pragma once

#include "base/error.h"
#include "tools/bench/statistics.h"

#include <jansson.h>
#include <stdio.h>

#define RESULT_FORMAT 1

/* Any bytes as a JSON string of one line. */
json_t *result_string(const char *text);

/* A time in milliseconds, to the microsecond. */
json_t *result_ms(uint64_t time_ns);

/* The statistics of an array of times, which it takes over as "samples_ms". */
json_t *result_series(json_t *samples_ms);

/* The median of an array of times, or 0. */
double result_median(json_t *samples_ms);

/* The sorted times of such a series. Free `values`, which is NULL unless all are positive. */
struct samples result_samples(const json_t *series);

/* [low, high], or null. */
json_t *result_interval(bool known, struct interval interval);

/* What lies at a path such as "ready.median_ms": NULL, 0 or "" if nothing does. */
json_t *result_at(const json_t *value, const char *path);
double result_number(const json_t *value, const char *path);
const char *result_text(const json_t *value, const char *path);

/* What the times are worth, if they are not from hardware; else NULL. */
const char *result_caveat(const json_t *result);
/* "ms" or "virtual ms". */
const char *result_unit(const json_t *result);
/* What is timed: "exec to init's first line". */
const char *result_title(const json_t *result);

json_t *result_load(const char *path, struct error *err);
/* A copy whose numbers are rounded as in a file, so that `show` prints the same table later. */
json_t *result_as_saved(const json_t *result);
void result_print(FILE *file, const json_t *result);
