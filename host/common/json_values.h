/* Jansson values from texts and frames that may be hostile. Any thread. */
#pragma once

#include "protocol/wire.h"

#include <jansson.h>

/* A string, also of a text that is not UTF-8. NULL for NULL. */
json_t *json_text(const char *text);
json_t *json_prefix(const char *text, size_t length);

/* As "1970-01-01T00:00:00Z". */
json_t *json_time(time_t time);

/* NULL if the key is absent, or its value is no number that JSON can hold. */
json_t *json_field_number(const struct frame *frame, const char *key);
/* An array of all the key's values. */
json_t *json_field_texts(const struct frame *frame, const char *key);

/* Releases `value`, and returns its text for the library's caller to free(); or NULL. */
char *json_take_export(json_t *value, size_t flags);
