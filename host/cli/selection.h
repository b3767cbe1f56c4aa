/* The guests that --label selects, for the subcommands that take it. */
#pragma once

#include "host/cli/flags.h"
#include "host/cli/json_show.h"

#define FLAG_LABEL_FILTER                                                                          \
    {"label", "KEY[=VALUE]", "only guests with this label; if repeated, with all of them"}

/* Their entries of thimble_list(); with no --label, all. Returns NULL after a complaint. */
json_t *select_guests(const struct invocation *invocation);

/* Of the widest "name" among `guests`, and of the column's heading. */
int name_column_width(const json_t *guests);
