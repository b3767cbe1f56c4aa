/* The disks that have taken the place of a template's placeholders. */
#pragma once

#include "protocol/wire.h"

/* Follows the `disk_bytes` of a SETUP. */
int new_disks_await(const struct frame *request, struct error *err);
