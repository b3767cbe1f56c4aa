/* What an image's configuration says of how it runs. */
#pragma once

#include "host/image/tool/rootfs.h"
#include "protocol/wire.h"

#include <jansson.h>

/* Adds the fields of host/image/trailer.h. */
int configuration_add_settings(const json_t *configuration, struct wire_buffer *settings,
                               struct error *err);

/* Makes the directories of its volumes, once the layers are merged. */
int configuration_add_volumes(const json_t *configuration, struct rootfs *rootfs,
                              struct error *err);
