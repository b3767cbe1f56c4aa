/* A command line being built. Running out of memory is remembered, and checked once at the end. */
#pragma once

#include "base/util.h"

struct arguments {
    char **items; /* Ends with NULL. */
    size_t count;
    bool failed;
};

void arguments_add(struct arguments *arguments, const char *format, ...) PRINTF_LIKE(2);
/* Adds both, unless `value` is NULL. */
void arguments_add_flag(struct arguments *arguments, const char *flag, const char *value);
/* Lengthens the last one. */
void arguments_extend(struct arguments *arguments, const char *format, ...) PRINTF_LIKE(2);
void arguments_free(struct arguments *arguments);

#define AUTO_ARGUMENTS __attribute__((cleanup(arguments_free)))
