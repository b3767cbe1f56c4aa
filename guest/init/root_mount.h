/* The guest's root: a read-only image under a writable layer. */
#pragma once

#include "protocol/wire.h"

#define ROOT_FIRST_DISK "/dev/vda"
#define ROOT_IMAGE_PATH "/image"

/* Mounts /dev, and makes sure that descriptors 0 to 2 are open. */
int root_prepare(struct error *err);

/* Mounts the image alone, at ROOT_IMAGE_PATH. `type` is a SETUP's root_type, or NULL to try all. */
int root_mount_image(const char *device, const char *type, struct error *err);

/* Mounts what a SETUP asks for, and makes it the root. */
int root_enter(const struct frame *request, struct error *err);
bool root_is_entered(void);

/* The top of the file system that holds the writable layer. The descriptor stays open. */
int root_layer_fd(void);

/* The top of the scratch disk, or -1 without one. The descriptor stays open. */
int root_scratch_fd(void);
