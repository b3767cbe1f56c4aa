/* A record for a person, or as JSON. Whatever its bytes are, only printable ASCII comes out. */
#pragma once

#include "tools/trace/format.h"

#include <stdio.h>

/* Shows a few of its bytes, beginning at `from`. `bytes` may be NULL. */
void record_print(FILE *file, const struct record *record, size_t from);
/* The members of an object, without the braces. */
void record_print_json(FILE *file, const struct record *record);
