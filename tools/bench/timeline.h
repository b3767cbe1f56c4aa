/* A result as one SVG picture, which has no script and names no other file. */
#pragma once

#include "tools/bench/result.h"

void timeline_print(FILE *file, const json_t *result);
