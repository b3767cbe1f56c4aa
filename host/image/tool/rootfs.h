/*
 * A root file system, built in memory from layers. Names in it are never names on the host, so
 * no archive can reach the host's files.
 */
#pragma once

#include "base/error.h"
#include "host/image/tool/node.h"

#include <archive_entry.h>
#include <sys/stat.h>

#define ROOTFS_MAX_ENTRIES        4000000
#define ROOTFS_MAX_METADATA_BYTES GIB

/* Where a file's bytes are: at `offset` in the spool or, for a directory's files, at `path` in it.
 */
struct content {
    const char *path;
    uint64_t offset;
    uint64_t size_bytes;
};

/* Those that squashfs has, by its numbers. */
enum xattr_namespace {
    XATTR_USER,
    XATTR_TRUSTED,
    XATTR_SECURITY,
    XATTR_UNWANTED,
};

struct xattr {
    struct xattr *next;
    enum xattr_namespace namespace;
    const char *name;
    const void *value;
    size_t size_bytes;
};

struct inode {
    mode_t mode;
    uint32_t uid;
    uint32_t gid;
    uint32_t mtime_s;
    dev_t device;
    const char *target;
    struct xattr *xattrs;
    struct content content;
    /* The writer of the image fills these in, for hard links. */
    uint32_t link_count;
    struct {
        uint32_t number;
        uint32_t block;
        uint16_t offset;
    } written;
};

struct rootfs {
    struct node top;
    struct node_table names;
    struct slab *slabs;
    unsigned layer; /* The caller raises it for each layer. */
    bool has_whiteouts;
    uint64_t entry_count;
    uint64_t metadata_bytes;
};

void rootfs_init(struct rootfs *rootfs);
void rootfs_free(struct rootfs *rootfs);

/* Applies one entry of an archive. `content` is for a regular file that is no hard link. */
int rootfs_add(struct rootfs *rootfs, struct archive_entry *entry, const struct content *content,
               struct error *err);

/* Makes what is missing of `path`, as directories of root's. */
int rootfs_make_directories(struct rootfs *rootfs, const char *path, struct error *err);

/* What `path` names from `directory` on, through any symbolic links; or NULL. */
struct node *rootfs_find(struct rootfs *rootfs, struct node *directory, const char *path);
