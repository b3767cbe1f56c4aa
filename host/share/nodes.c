#include "host/share/nodes.h"

#include "host/common/values.h"
#include "host/common/versions.h"
#include "protocol/pod.h"

#include <fcntl.h>
#include <string.h>
#include <sys/random.h>

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)
/* A table is at least a quarter full when it grows. */
#define SLOTS_PER_ITEM 4

bool name_is_plain(const char *name)
{
    return name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static struct share_node **bucket_of(const struct served *share, struct file_identity identity)
{
    uint64_t hash = (identity.inode ^ identity.device << 32) * GOLDEN_RATIO;

    return &share->buckets[(hash >> 32) & (share->bucket_count - 1)];
}

static void enter_bucket(struct served *share, struct share_node *node)
{
    struct share_node **bucket = bucket_of(share, node->key);

    node->next_in_bucket = *bucket;
    *bucket = node;
}

/* From now on its inode's number may be another file's. */
static void leave_bucket(struct served *share, const struct share_node *node)
{
    struct share_node **link = bucket_of(share, node->key);

    while (*link && *link != node)
        link = &(*link)->next_in_bucket;
    if (*link)
        *link = node->next_in_bucket;
}

static bool provide_buckets(struct served *share)
{
    size_t old_count = share->bucket_count, count = max_u64(2 * old_count, 1);

    if (share->nodes.count < old_count)
        return true;

    struct share_node **buckets = calloc(count, sizeof(struct share_node *));
    if (!buckets)
        return false;
    AUTO_FREE struct share_node **old = share->buckets;
    share->buckets = buckets;
    share->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (struct share_node *node = old[i], *next; node; node = next) {
            next = node->next_in_bucket;
            enter_bucket(share, node);
        }
    }
    return true;
}

static struct share_node *node_of_key(const struct served *share, struct file_identity key)
{
    struct share_node *node = *bucket_of(share, key);

    while (node && !identity_equals(node->key, key))
        node = node->next_in_bucket;
    return node;
}

/*
 * A pod may have one folder twice, as in a volume and in a part of it. FUSE cannot take one node at
 * two places, so the keys below each name at the top differ from the identities by a number.
 */
static struct file_identity key_near(const struct served *share, const struct share_node *near,
                                     const struct stat *status)
{
    struct file_identity key = identity_of(status);

    if (share->host->is_pod && near)
        key.device ^= near->key.device ^ near->identity.device;
    return key;
}

static struct file_identity key_of(const struct served *share, const struct share_node *parent,
                                   const char *name, const struct stat *status)
{
    if (share->host->is_pod && parent == share->root)
        return (struct file_identity){status->st_dev ^ key_add(KEY_START, name, strlen(name)),
                                      status->st_ino};
    if (share->mode != SHARE_OVERLAY)
        return key_near(share, parent, status);
    return (struct file_identity){parent->id, key_add(KEY_START, name, strlen(name))};
}

struct share_node *node_of_file(const struct served *share, const struct share_node *near,
                                const struct stat *status)
{
    struct share_node *node = node_of_key(share, key_near(share, near, status));

    return node && node->type == (status->st_mode & S_IFMT) ? node : NULL;
}

bool node_stands_for(const struct served *share, struct share_node *node, const struct stat *status)
{
    if (node->type != (status->st_mode & S_IFMT))
        return false;
    if (share->mode == SHARE_OVERLAY && (S_ISDIR(node->type) || LIST_EMPTY(&node->handles)))
        node->identity = identity_of(status);
    return identity_equals(node->identity, identity_of(status));
}

bool node_is_outlived(struct served *share, const struct share_node *parent, const char *name,
                      const struct stat *status)
{
    struct share_node *node = share->mode == SHARE_OVERLAY
                                  ? node_of_key(share, key_of(share, parent, name, status))
                                  : NULL;

    if (!node || (status && node_stands_for(share, node, status)))
        return false;
    leave_bucket(share, node);
    return true;
}

bool node_is_at(const struct share_node *node, const struct share_node *parent, const char *name)
{
    return node && node->parent == parent && strcmp(node->name, name) == 0;
}

static bool enter_table(struct id_table *table, uint64_t *item, size_t items_left)
{
    if (items_left == 0)
        return false;
    return *item ? id_table_put(table, item, SLOTS_PER_ITEM * (table->count + items_left))
                 : id_table_add(table, item);
}

struct share_node *node_create(struct served *share, uint64_t id, struct file_identity identity,
                               struct file_identity key, mode_t type)
{
    struct share_node *node = provide_buckets(share) ? malloc(sizeof(*node)) : NULL;

    if (node)
        *node = (struct share_node){id, identity, key, type, .told_bytes = -1};
    if (!node || !enter_table(&share->nodes, &node->id, share->host->nodes_left)) {
        free(node);
        return NULL;
    }
    share->host->nodes_left--;
    enter_bucket(share, node);
    return node;
}

static void destroy_node(struct served *share, struct share_node *node)
{
    leave_bucket(share, node);
    id_table_remove(&share->nodes, node->id);
    share->host->nodes_left++;
    free(node->name);
    free(node);
}

static void destroy_if_unused(struct served *share, struct share_node *node)
{
    while (node && node->id > SHARE_FILE_ID && !node->lookups && !node->children &&
           LIST_EMPTY(&node->handles)) {
        struct share_node *parent = node->parent;

        destroy_node(share, node);
        if (parent)
            parent->children--;
        node = parent;
    }
}

static void set_place(struct served *share, struct share_node *node, struct share_node *parent,
                      char *name)
{
    struct share_node *old_parent = node->parent;

    free(node->name);
    node->name = name;
    node->parent = parent;
    if (parent)
        parent->children++;
    if (old_parent)
        old_parent->children--;
    destroy_if_unused(share, old_parent);
}

bool node_move(struct served *share, struct share_node *node, struct share_node *parent,
               const char *name)
{
    if (node_is_at(node, parent, name))
        return true;
    /* The host's renames and mounts can make a folder turn up inside itself. */
    for (const struct share_node *above = parent; above; above = above->parent) {
        if (above == node)
            return false;
    }

    char *copy = node == share->root ? NULL : strdup(name);
    if (copy)
        set_place(share, node, parent, copy);
    return copy != NULL;
}

struct share_node *node_look_up(struct served *share, struct share_node *parent, const char *name,
                                const struct stat *status)
{
    struct file_identity key = key_of(share, parent, name, status);
    struct share_node *node = node_of_key(share, key);

    if (!node || !node_stands_for(share, node, status) || !node_move(share, node, parent, name)) {
        node = node_create(share, 0, identity_of(status), key, status->st_mode & S_IFMT);
        if (!node || !node_move(share, node, parent, name)) {
            destroy_if_unused(share, node);
            return NULL;
        }
    }
    node->is_fixed = parent->is_fixed || (share->host->is_pod && parent == share->root &&
                                          skip_prefix(name, POD_ROOT_PREFIX));
    node->lookups++;
    return node;
}

void node_forget(struct served *share, struct share_node *node, uint64_t lookups)
{
    node->lookups -= min_u64(lookups, node->lookups);
    destroy_if_unused(share, node);
}

void node_unlink(struct served *share, const struct share_node *parent, const char *name,
                 const struct stat *status)
{
    struct share_node *node = node_of_file(share, parent, status);

    if (!node)
        return;
    if (S_ISDIR(status->st_mode) || status->st_nlink <= 1)
        leave_bucket(share, node);
    if (node->vetted_links == status->st_nlink)
        node->vetted_links--;
    if (node_is_at(node, parent, name))
        set_place(share, node, NULL, NULL);
}

static bool prepend(const char *storage, char **start, const char *name)
{
    size_t length = strlen(name);

    if (length + 1 > (size_t)(*start - storage))
        return false;
    if (**start)
        *--*start = '/';
    *start -= length;
    memcpy(*start, name, length); /* NOLINT(bugprone-not-null-terminated-result) */
    return true;
}

int node_path(const struct served *share, const struct share_node *node, const char *name,
              char storage[PATH_MAX], const char **path)
{
    char *start = storage + PATH_MAX - 1;

    *start = '\0';
    if (name && !prepend(storage, &start, name))
        return -ENAMETOOLONG;
    for (; node != share->root; node = node->parent) {
        if (!node->parent)
            return -ESTALE;
        if (!prepend(storage, &start, node->name))
            return -ENAMETOOLONG;
    }
    *path = start;
    return 0;
}

struct share_handle *handle_create(struct served *share, uint64_t id, struct share_node *node,
                                   int fd, bool is_writable)
{
    struct share_host *host = share->host;
    bool is_folder = S_ISDIR(node->type);
    struct share_handle *handle = calloc(1, sizeof(*handle));
    DIR *listing = handle && is_folder && host->listings_left ? fdopendir(fd) : NULL;

    if (handle)
        *handle = (struct share_handle){id, node, .fd = fd, is_writable, .listing = listing};
    if (!handle || (is_folder && !listing) ||
        !enter_table(&share->handles, &handle->id, host->handles_left)) {
        (void)(listing ? closedir(listing) : close(fd));
        free(handle);
        return NULL;
    }
    host->handles_left--;
    host->listings_left -= is_folder;
    LIST_INSERT_HEAD(&node->handles, handle, of_node);
    return handle;
}

void handle_destroy(struct served *share, struct share_handle *handle)
{
    share->host->handles_left++;
    share->host->listings_left += handle->listing != NULL;
    (void)(handle->listing ? closedir(handle->listing) : close(handle->fd));
    id_table_remove(&share->handles, handle->id);
    LIST_REMOVE(handle, of_node);
    destroy_if_unused(share, handle->node);
    free(handle);
}

int served_open(struct served *share, const char *guest_path)
{
    struct stat status;
    uint64_t seed;

    if (fstat(share->top_fd, &status) < 0 || getrandom(&seed, sizeof(seed), 0) < 0)
        return -errno;
    share->nodes.next = share->handles.next = seed;
    share->is_file = !S_ISDIR(status.st_mode);
    share->at_top = path_rules_enter(&share->host->rules, guest_path);
    share->root =
        node_create(share, FUSE_ROOT_ID, identity_of(&status), identity_of(&status), S_IFDIR);
    if (share->root && share->is_file)
        return node_create(share, SHARE_FILE_ID, identity_of(&status), identity_of(&status),
                           S_IFREG)
                   ? 0
                   : -ENOMEM;
    return share->root ? 0 : -ENOMEM;
}

void served_close(struct served *share)
{
    for (size_t i = 0; i < share->handles.size; i++) {
        if (share->handles.slots[i])
            handle_destroy(share, (struct share_handle *)share->handles.slots[i]);
    }
    for (size_t i = 0; i < share->nodes.size; i++) {
        if (share->nodes.slots[i])
            destroy_node(share, (struct share_node *)share->nodes.slots[i]);
    }
    free(share->handles.slots);
    free(share->nodes.slots);
    free(share->buckets);
    free(share->guarded.items);
}
