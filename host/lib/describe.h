/* Asks a guest's keeper what it knows. Any thread. */
#pragma once

#include "host/lib/guest.h"

#include <jansson.h>

/* A keeper answers at once in every state, unless its process is stopped or stuck. */
#define DESCRIBE_TIMEOUT_MS 5000

/* `view` is that of CONTROL_DESCRIBE. A keeper that knows no views gives what it has. */
json_t *guest_describe(const thimble_guest *guest, const char *view, uint64_t deadline_ns,
                       struct error *err);

/* Takes over `value`, which is NULL after the failure in `err`. Returns a text for free(). */
char *export_json(json_t *value, struct error *err, struct thimble_error *error);
