/* What a distribution's own disk needs for its boot. Each makes a file at `path`, which is new. */
#pragma once

#include "base/error.h"

/* A disk for cloud-init's NoCloud source, with the user data of that file. */
int cloud_make_seed(const char *user_data_path, const char *host_name, const char *path,
                    struct error *err);

/* An initramfs that unpacks to the distribution's, with Thimble's laid over it. */
int cloud_make_initrd(const char *initrd_path, const char *path, struct error *err);
