#include "host/image/tool/rootfs.h"

#include "host/common/values.h"
#include "host/image/tool/acl.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"
#define SLAB_BYTES      (4 * XATTR_MAX_BYTES)
#define SYMLINKS_MAX    40
#define XATTR_MAX_BYTES (64 * KIB)

/* Memory that is given out piece by piece, and freed with the tree. */
struct slab {
    struct slab *next;
    size_t used_bytes;
    char bytes[SLAB_BYTES];
};

/* A way through the tree. */
struct path_cursor {
    struct rootfs *rootfs;
    bool makes_directories;
    bool stops_at_new_links; /* Those of the layer that is being added. */
    bool is_dead_end; /* It failed for what is in the tree, and not for a fault of the path. */
    unsigned symlink_count;
    struct error *err;
};

/* For the directories that an archive implies and does not list. */
static struct inode implied_directory = {.mode = S_IFDIR | 0755};

void rootfs_init(struct rootfs *rootfs)
{
    *rootfs = (struct rootfs){.top = {.parent = &rootfs->top, .inode = &implied_directory}};
}

void rootfs_free(struct rootfs *rootfs)
{
    free(rootfs->names.buckets);
    while (rootfs->slabs) {
        struct slab *slab = rootfs->slabs;

        rootfs->slabs = slab->next;
        free(slab);
    }
}

/* A copy that lasts as long as the tree. Nothing is longer than an attribute's value. */
static void *store(struct rootfs *rootfs, const void *bytes, size_t length, struct error *err)
{
    struct slab *slab = rootfs->slabs;

    if (!slab || !range_fits(slab->used_bytes, length, SLAB_BYTES)) {
        rootfs->metadata_bytes += SLAB_BYTES;
        if (rootfs->metadata_bytes > ROOTFS_MAX_METADATA_BYTES) {
            error_set(err, ERROR_CONFIG, "names and attributes pass the limit of %" PRIu64 " MiB",
                      ROOTFS_MAX_METADATA_BYTES / MIB);
            return NULL;
        }
        if (!(slab = malloc(sizeof(*slab)))) {
            error_set(err, ERROR_HOST, "%m");
            return NULL;
        }
        slab->next = rootfs->slabs;
        slab->used_bytes = 0;
        rootfs->slabs = slab;
    }
    char *copy = slab->bytes + slab->used_bytes;
    slab->used_bytes += align_up(length, sizeof(uint64_t));
    return length > 0 ? memcpy(copy, bytes, length) : copy;
}

static const char *store_text(struct rootfs *rootfs, const char *text, struct error *err)
{
    return store(rootfs, text, strlen(text) + 1, err);
}

static struct node *make_child(struct rootfs *rootfs, struct node *parent, const char *name,
                               struct error *err)
{
    struct node *node = node_find(&rootfs->names, parent, name);
    struct node blank = {parent, .path_bytes = parent->path_bytes + (uint32_t)strlen(name) + 1};

    if (node)
        return node;
    if (strlen(name) > NAME_MAX || blank.path_bytes > PATH_MAX) {
        error_set(err, ERROR_CONFIG, "a name is over %d bytes, or a path over %d", NAME_MAX,
                  PATH_MAX - 1);
        return NULL;
    }
    node = store(rootfs, &blank, sizeof(blank), err);
    if (!node || !(node->name = store_text(rootfs, name, err)))
        return NULL;
    if (node_add(&rootfs->names, node) < 0) {
        error_set(err, ERROR_HOST, "%m");
        return NULL;
    }
    return node;
}

static struct node *follow_path(struct path_cursor *cursor, struct node *node, const char *path);

static struct node *fail_step(struct path_cursor *cursor, const char *reason)
{
    error_set(cursor->err, ERROR_CONFIG, "%s", reason);
    return NULL;
}

static struct node *dead_end(struct path_cursor *cursor, const char *reason)
{
    cursor->is_dead_end = true;
    return fail_step(cursor, reason);
}

/* Links resolve as they will in the guest, where the top is its own parent. */
static struct node *step(struct path_cursor *cursor, struct node *parent, const char *name)
{
    struct rootfs *rootfs = cursor->rootfs;

    if (!S_ISDIR(parent->inode->mode))
        return dead_end(cursor, "its path leads through a file");
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return name[1] ? parent->parent : parent;
    struct node *node = node_find(&rootfs->names, parent, name);
    if (!node || !node->inode) {
        if (!cursor->makes_directories)
            return dead_end(cursor, "it names a file that is missing");
        node = make_child(rootfs, parent, name, cursor->err);
        if (!node)
            return NULL;
        node->inode = &implied_directory;
    }
    if (!S_ISLNK(node->inode->mode))
        return node;
    if (cursor->stops_at_new_links && node->layer == rootfs->layer)
        return dead_end(cursor, "its path leads through a new link");
    if (++cursor->symlink_count > SYMLINKS_MAX)
        return fail_step(cursor, "its path leads through too many symbolic links");
    const char *target = node->inode->target;
    return follow_path(cursor, target[0] == '/' ? &rootfs->top : parent, target);
}

static struct node *follow_path(struct path_cursor *cursor, struct node *node, const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    char *rest = copy;

    if (!copy)
        return fail_step(cursor, "out of memory");
    for (const char *name; node && (name = strsep(&rest, "/"));) {
        if (*name)
            node = step(cursor, node, name);
    }
    return node;
}

static bool climbs(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots += 2) {
        if ((dots == path || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            return true;
    }
    return false;
}

/* Returns the directory that holds `path`, and its last component, cut from `buffer`, in *name. */
static struct node *find_parent(struct path_cursor *cursor, const char *path, char buffer[PATH_MAX],
                                const char **name)
{
    size_t length = strlen(path);

    if (length >= PATH_MAX)
        return fail_step(cursor, "its path is too long");
    if (climbs(path))
        return fail_step(cursor, "its path has \"..\" in it");
    while (length > 0 && path[length - 1] == '/')
        length--;
    memcpy(buffer, path, length);
    buffer[length] = '\0';
    char *slash = strrchr(buffer, '/');
    *name = slash ? slash + 1 : buffer;
    if (slash)
        *slash = '\0';
    struct node *parent = follow_path(cursor, &cursor->rootfs->top, slash ? buffer : "");
    if (parent && !S_ISDIR(parent->inode->mode))
        return dead_end(cursor, "its path leads through a file");
    return parent;
}

static void mark_in_layer(struct rootfs *rootfs, struct node *node)
{
    for (; node->layer != rootfs->layer; node = node->parent)
        node->layer = rootfs->layer;
}

/* A whiteout hides only what earlier layers had, wherever in its own layer it stands. */
static void hide_earlier(struct node *node, unsigned layer)
{
    if (node->layer != layer) {
        node->inode = NULL;
        node_drop_children(node);
    } else if (node->pruned != layer) {
        node->pruned = layer;
        for (struct node *child = node->children; child; child = child->sibling)
            hide_earlier(child, layer);
    }
}

/*
 * Where a directory became a file or a link, umoci also whites out all that it held. Those are gone
 * already, and what the link leads to is not meant.
 */
static int apply_whiteout(struct rootfs *rootfs, const char *path, bool is_opaque,
                          struct error *err)
{
    struct path_cursor cursor = {rootfs, .makes_directories = is_opaque, .stops_at_new_links = true,
                                 .err = err};
    char buffer[PATH_MAX];
    const char *name;
    struct node *node = find_parent(&cursor, path, buffer, &name);

    if (!node)
        return cursor.is_dead_end ? 0 : -1;
    if (is_opaque)
        mark_in_layer(rootfs, node);
    else
        node = node_find(&rootfs->names, node, name + strlen(WHITEOUT_PREFIX));
    if (node)
        hide_earlier(node, rootfs->layer);
    return 0;
}

/* The host's labels and overlay marks mean nothing in a guest. */
static enum xattr_namespace namespace_of(const char *name)
{
    static const char *const prefixes[] = {
        [XATTR_USER] = "user.", [XATTR_TRUSTED] = "trusted.", [XATTR_SECURITY] = "security."};

    if (skip_prefix(name, "trusted.overlay.") || strcmp(name, "security.selinux") == 0)
        return XATTR_UNWANTED;
    for (enum xattr_namespace namespace = 0; namespace < XATTR_UNWANTED; namespace ++) {
        if (skip_prefix(name, prefixes[namespace]) && name[strlen(prefixes[namespace])])
            return namespace;
    }
    return XATTR_UNWANTED;
}

static bool has_xattr(const struct inode *inode, const char *name)
{
    for (const struct xattr *xattr = inode->xattrs; xattr; xattr = xattr->next) {
        if (strcmp(xattr->name, name) == 0)
            return true;
    }
    return false;
}

static int store_xattrs(struct rootfs *rootfs, struct archive_entry *entry, struct inode *inode,
                        struct error *err)
{
    struct xattr xattr;
    size_t name_bytes = 0;

    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &xattr.name, &xattr.value, &xattr.size_bytes) == 0) {
        xattr.namespace = namespace_of(xattr.name);
        if (xattr.namespace == XATTR_UNWANTED || has_xattr(inode, xattr.name))
            continue;
        name_bytes += strlen(xattr.name) + 1;
        if (strlen(xattr.name) > NAME_MAX || name_bytes > XATTR_MAX_BYTES ||
            xattr.size_bytes > XATTR_MAX_BYTES)
            return error_config(err, "its extended attributes are larger than Linux allows");
        xattr.next = inode->xattrs;
        xattr.name = store_text(rootfs, xattr.name, err);
        xattr.value = store(rootfs, xattr.value, xattr.size_bytes, err);
        inode->xattrs = store(rootfs, &xattr, sizeof(xattr), err);
        if (!xattr.name || !xattr.value || !inode->xattrs)
            return -1;
    }
    return 0;
}

static int describe_inode(struct rootfs *rootfs, struct archive_entry *entry, struct inode *inode,
                          struct error *err)
{
    uint64_t uid = (uint64_t)archive_entry_uid(entry);
    uint64_t gid = (uint64_t)archive_entry_gid(entry);
    time_t mtime_s = archive_entry_mtime(entry);
    const char *target = archive_entry_symlink(entry);

    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return error_config(err, "its owner is out of range");
    inode->mode = mode_without_acl(entry);
    inode->uid = (uint32_t)uid;
    inode->gid = (uint32_t)gid;
    inode->mtime_s = mtime_s < 0 ? 0 : (uint32_t)min_u64((uint64_t)mtime_s, UINT32_MAX);
    if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode))
        inode->device = archive_entry_rdev(entry);
    if (inode->device > UINT32_MAX)
        return error_config(err, "its device number is larger than Linux allows");
    if (!(inode->mode & S_IFMT))
        return error_config(err, "it is no known kind of file");
    if (S_ISLNK(inode->mode)) {
        if (!target || !*target || strlen(target) >= PATH_MAX)
            return error_config(err, "its target is empty or too long");
        if (!(inode->target = store_text(rootfs, target, err)))
            return -1;
    }
    if (inode->content.path &&
        !(inode->content.path = store_text(rootfs, inode->content.path, err)))
        return -1;
    return store_xattrs(rootfs, entry, inode, err);
}

static struct inode *find_link_target(struct rootfs *rootfs, const char *path, struct error *err)
{
    struct path_cursor cursor = {.rootfs = rootfs, .err = err};
    char buffer[PATH_MAX];
    const char *name;
    struct node *parent = find_parent(&cursor, path, buffer, &name);
    const struct node *node = parent ? node_find(&rootfs->names, parent, name) : NULL;

    if (node && node->inode && !S_ISDIR(node->inode->mode))
        return node->inode;
    error_set(err, ERROR_CONFIG, "it is a hard link to %s, which is no file of the image", path);
    return NULL;
}

static struct inode *make_inode(struct rootfs *rootfs, struct archive_entry *entry,
                                const struct content *content, struct error *err)
{
    struct inode inode = {.content = content ? *content : (struct content){0}};

    if (archive_entry_hardlink(entry))
        return find_link_target(rootfs, archive_entry_hardlink(entry), err);
    if (describe_inode(rootfs, entry, &inode, err) < 0)
        return NULL;
    return store(rootfs, &inode, sizeof(inode), err);
}

static int add_entry(struct rootfs *rootfs, struct archive_entry *entry, const char *path,
                     const struct content *content, struct error *err)
{
    struct path_cursor cursor = {.rootfs = rootfs, .makes_directories = true, .err = err};
    char buffer[PATH_MAX];
    const char *name;
    struct node *parent = find_parent(&cursor, path, buffer, &name);

    if (!parent)
        return -1;
    mark_in_layer(rootfs, parent);
    struct inode *inode = make_inode(rootfs, entry, content, err);
    if (!inode)
        return -1;
    bool is_parent = !*name || strcmp(name, ".") == 0;
    if (is_parent && !S_ISDIR(inode->mode))
        return error_config(err, "it must be a directory");
    struct node *node = is_parent ? parent : make_child(rootfs, parent, name, err);
    if (!node)
        return -1;
    if (!S_ISDIR(inode->mode))
        node_drop_children(node);
    node->inode = inode;
    node->layer = rootfs->layer;
    return 0;
}

/* With any slashes that follow it. */
static const char *last_component(const char *path)
{
    const char *name = path;

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        if (slash[1] && slash[1] != '/')
            name = slash + 1;
    }
    return name;
}

int rootfs_add(struct rootfs *rootfs, struct archive_entry *entry, const struct content *content,
               struct error *err)
{
    const char *path = archive_entry_pathname(entry);

    if (!path)
        return error_config(err, "an entry has no name");
    if (++rootfs->entry_count > ROOTFS_MAX_ENTRIES)
        return error_config(err, "it has more than the limit of %d files", ROOTFS_MAX_ENTRIES);
    if (archive_entry_filetype(entry) == AE_IFSOCK)
        return 0;
    const char *name = last_component(path);
    int result = rootfs->has_whiteouts && skip_prefix(name, WHITEOUT_PREFIX)
                     ? apply_whiteout(rootfs, path, skip_prefix(name, OPAQUE_WHITEOUT), err)
                     : add_entry(rootfs, entry, path, content, err);
    return result < 0 ? error_prefix(err, "\"%.300s\"", path) : 0;
}

int rootfs_make_directories(struct rootfs *rootfs, const char *path, struct error *err)
{
    struct path_cursor cursor = {.rootfs = rootfs, .makes_directories = true, .err = err};

    return follow_path(&cursor, &rootfs->top, path) ? 0 : -1;
}

struct node *rootfs_find(struct rootfs *rootfs, struct node *directory, const char *path)
{
    struct error unused;
    struct path_cursor cursor = {.rootfs = rootfs, .err = &unused};

    return follow_path(&cursor, directory, path);
}
