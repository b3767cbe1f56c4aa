/* Sends what the guest's layer over a share holds, as protocol/share.h says. */
#pragma once

#include "guest/init/shares.h"

/* Serves a CHANGES. It blocks, so it is for a process of its own. */
int overlay_changes_send(struct wire_link *link, const struct overlay_view *view, const char *path,
                         struct error *err);
