/* The guests that --label selects, for the subcommands that take it. */
#pragma once

#include "host/cli/flags.h"

#include <jansson.h>

#define FLAG_LABEL_FILTER                                                                          \
    {"label", "KEY[=VALUE]", "only guests with this label; if repeated, with all of them"}

/* Their entries of thimble_list(); with no --label, all. Returns NULL after a complaint. */
json_t *select_guests(const struct invocation *invocation);

/* The member of that name, or "-" if it is no text. */
const char *text_member(const json_t *object, const char *key);
/* Likewise, or 0. */
long long number_member(const json_t *object, const char *key);

/* Of the widest "name" among `guests`, and of the column's heading. */
int name_column_width(const json_t *guests);
