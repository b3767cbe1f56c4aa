/* Small helpers over Jansson. */
#pragma once

#include "host/common/settings.h"

#include <jansson.h>

/* A string, also of a text that is not UTF-8. NULL for NULL. */
json_t *json_text(const char *text);
/* Likewise of its first `length` bytes. */
json_t *json_prefix(const char *text, size_t length);

/* An array of the texts, each cut before the first of the characters in `stop`. */
json_t *json_texts(const struct text_list *list, const char *stop);

/* Releases `value` and returns it as one line, to be freed; NULL if memory ran out. */
char *json_take_text(json_t *value);
