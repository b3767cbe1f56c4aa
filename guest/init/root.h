/* The guest's file systems: a read-only image under a writable layer, and the kernel's own. */
#pragma once

#include "guest/wire.h"

/* Mounts /dev, and makes sure that descriptors 0 to 2 are open. */
int root_prepare(struct error *err);

/* Mounts what a SETUP asks for, and makes it the root. */
int root_enter(const struct frame *request, struct error *err);
bool root_is_entered(void);

/* Leaves the scratch disk clean. Whatever writes to it afterwards waits for ever. */
int root_seal(struct error *err);
