/* Numbers, sizes and times as people write them. Any thread. Errors are ERROR_ARGUMENTS. */
#pragma once

#include "base/error.h"

/* A whole decimal number from `least` to `most`. */
int parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *value,
                 struct error *err);

/* "512", "12599K", "1.5G", "512mb", "2GiB": binary units in any case; a bare number is MiB. */
int parse_size(const char *text, uint64_t *size_bytes, struct error *err);

/* "30", "250ms", "1.5s", "5m", "2h": a bare number is seconds. */
int parse_time(const char *text, uint64_t *time_ms, struct error *err);
