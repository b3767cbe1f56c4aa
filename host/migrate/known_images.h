/* Finds read-only disks by their content, so that a migration need not send them. For a job. */
#pragma once

#include "host/common/own_paths.h"
#include "host/migrate/offer.h"

/* The SHA-256 of a file or a block device. */
int image_digest(int fd, char digest[OFFER_HEX_DIGITS + 1], struct error *err);
bool image_matches(const char *path, uint64_t size_bytes, const char *digest);

/* Looks at the built-in root and in the cache of images. Gives an absolute path. */
bool known_images_find(uint64_t size_bytes, const char *digest, char path[PATH_MAX]);

/* Links a received image into the cache if it can. `thimble image prune` removes it. */
bool known_images_add(int fd, const char *digest);
