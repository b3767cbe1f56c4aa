/*
 * The journal of a guest's overlay shares, a file that its keeper holds. An entry says that the
 * guest has read one version of a host's file, or which state was last applied to a path. Any
 * thread.
 */
#pragma once

#include "base/error.h"

#include <sys/stat.h>

/* The share helper adds no more than this many. */
#define VERSIONS_READ_MAX (1U << 20)

#define KEY_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a. */
static inline uint64_t key_add(uint64_t key, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): bytes of a number */
        key = (key ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return key;
}

static inline uint64_t changed_ns(const struct stat *status)
{
    return (uint64_t)status->st_ctim.tv_sec * NS_PER_S + (uint64_t)status->st_ctim.tv_nsec;
}

static inline uint64_t version_key(const struct stat *status)
{
    uint64_t facts[] = {status->st_dev, status->st_ino, (uint64_t)status->st_size,
                        changed_ns(status)};

    return key_add(KEY_START, facts, sizeof(facts));
}

struct version {
    uint64_t subject, state;
    uint64_t position; /* Zero in the file. */
};

/* The latest entry for each subject. Free `items`. */
struct versions {
    struct version *items;
    size_t count;
};

/* If this fails, a change will seem to conflict that does not. */
void versions_add(int fd, uint64_t subject, uint64_t state);
int versions_read(struct versions *versions, int fd, struct error *err);
const struct version *versions_find(const struct versions *versions, uint64_t subject);
