/* Detached commands, for the tests and the fuzzers. Any thread. */
#pragma once

#include "protocol/wire.h"

#include <jansson.h>

/* Sends LIST, and returns the array of thimble_detached_list(), or NULL. The guest is hostile. */
json_t *detached_fetch_list(struct wire_link *link, struct error *err);
