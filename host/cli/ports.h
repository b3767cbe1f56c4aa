/* Published ports, as people read them. */
#pragma once

#include "host/cli/commands.h"

#include <jansson.h>

/* Such as "127.0.0.1:8080->80, [::1]:9000->90", or "-" for none. To be freed; may be NULL. */
char *ports_text(const json_t *guest);

/* Says on stderr which ports of the host were picked for a new guest. */
void ports_announce(thimble_guest *guest);
