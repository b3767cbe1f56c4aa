/* A result as text for a terminal. */
#pragma once

#include "tools/bench/result.h"

void table_print(FILE *file, const json_t *result);
