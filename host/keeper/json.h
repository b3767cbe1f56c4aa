/* Small helpers over Jansson. */
#pragma once

#include "host/common/json_values.h"
#include "host/common/settings.h"

/* An array of the texts, each cut before the first of the characters in `stop`. */
json_t *json_texts(const struct text_list *list, const char *stop);

/* Releases `value` and returns it as one line, to be freed; NULL if memory ran out. */
char *json_take_text(json_t *value);
