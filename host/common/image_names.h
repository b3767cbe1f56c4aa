/*
 * Finds the images that have names: those that were pulled or committed. Any thread. Only
 * thimble-image changes them, and host/image/tool/store.h says how they are kept.
 */
#pragma once

#include "host/common/image_reference.h"

#define STORE_FOLDER "named"
#define STORE_TAGS   "tags"
#define STORE_IMAGES "images"

/* The cache of images, which holds STORE_FOLDER. It may not exist yet. */
int image_cache_directory(char path[PATH_MAX], struct error *err);

/* The full name that `text` means to this user. */
int image_name_resolve(const char *text, char name[IMAGE_NAME_BYTES], struct error *err);

/* Turns a full name into the name of its link in STORE_TAGS, and that back again. */
void image_name_swap_slashes(const char *from, char to[IMAGE_NAME_BYTES]);

/*
 * Opens the image of a full name, and counts that as a use of it. Sets *fd to -1 if there is none.
 * `path` is for messages.
 */
int image_name_open(const char *name, int *fd, char path[PATH_MAX], struct error *err);
