/*
 * The short-name aliases of containers-registries.conf(5). Skopeo applies the rest of those files,
 * but not these. Any thread.
 */
#pragma once

#include "host/common/image_reference.h"

/* Replaces the repository of a reference without a host, if it has an alias. */
int image_aliases_apply(struct image_reference *reference, struct error *err);
