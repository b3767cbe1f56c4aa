/*
 * What the kernel shows to programs: /proc, /sys, /dev and its settings, as in a container. Root
 * can remove or cover those files, so init reaches its own through descriptors that it holds.
 */
#pragma once

#include "base/error.h"

enum system_file {
    SYSTEM_NULL,
    SYSTEM_LOG,       /* /dev/kmsg, non-blocking; a kernel may lack it. */
    SYSTEM_TERMINALS, /* /dev/pts */
    SYSTEM_PROC,
    SYSTEM_CGROUPS, /* The root of cgroup v2; a kernel may lack it. */
    SYSTEM_FILE_COUNT,
};

/* Call it once, inside the root. An image's own init is left to mount cgroups as it likes. */
int system_prepare(bool image_has_init, struct error *err);

/* The descriptor stays init's. It is -1 for what the kernel lacks. */
int system_fd(enum system_file file);

/*
 * For the small files of /proc and of cgroups, with `path` relative to `directory_fd`. A text that
 * is read ends with a NUL, and is cut short to fit. Both return -1 and set errno on failure.
 */
int system_read(int directory_fd, const char *path, char *text, size_t size_bytes);
int system_write(int directory_fd, const char *path, const char *text);
