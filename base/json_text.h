/* What every reader of JSON that people have written does first. Any thread. */
#pragma once

#include "base/error.h"

/* For the end of a syntax error's message. */
#define JSON_SYNTAX_CURE "write plain JSON in UTF-8, with no comments or trailing commas"

/* Skips a byte order mark, and refuses what cannot be JSON in UTF-8. */
int json_text_prepare(const char **text, size_t *length, struct error *err);
