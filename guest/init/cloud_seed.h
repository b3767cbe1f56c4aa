/* The NoCloud disk of --cloud-init, for a kernel that cannot mount ISO 9660, such as Thimble's. */
#pragma once

#include "protocol/wire.h"

/* In the root. With such a kernel, copies the files of a SETUP's disk to where cloud-init looks. */
int cloud_seed_provide(const struct frame *request, struct error *err);
