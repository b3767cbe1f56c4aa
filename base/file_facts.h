/* What a path is. A jailed monitor may ask only with statx(), which alone tells a mount point. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

/* The arguments are those of fstatat(). */
static inline int file_facts(int directory_fd, const char *path, struct statx *facts, int flags)
{
    return statx(directory_fd, path, flags, STATX_BASIC_STATS, facts);
}

static inline bool is_same_file(const struct statx *a, const struct statx *b)
{
    return a->stx_dev_major == b->stx_dev_major && a->stx_dev_minor == b->stx_dev_minor &&
           a->stx_ino == b->stx_ino;
}
