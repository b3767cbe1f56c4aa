/* Sends what the guest's layer over a share holds, as protocol/share.h says. */
#pragma once

#include "protocol/wire.h"

/* Serves a CHANGES of the share at `path`. It blocks, so it is for a process of its own. */
int overlay_changes_send(struct wire_link *link, const char *upper, const char *path,
                         uint64_t since_ns, struct error *err);
