/* What the guest and the keeper are told. */
#include "base/io.h"
#include "host/common/keeper_protocol.h"
#include "host/common/versions.h"
#include "host/share/operation.h"

#include <string.h>

/* How long the guest may believe a name or its attributes without asking again. */
#define VALID_S       1
#define FIXED_VALID_S 86400
/* A file's changes within this time of each other are reported once. */
#define REPORT_INTERVAL_NS NS_PER_S
#define DEVICE_SHIFT       48

int answer_add(struct operation *operation, const void *bytes, size_t length)
{
    memcpy(operation->answer + operation->answer_bytes, bytes, length);
    operation->answer_bytes += length;
    return 0;
}

/* The guest sees one device, so a file on another mount gets a number apart. */
uint64_t guest_inode(const struct served *share, struct file_identity identity)
{
    if (identity.device == share->root->identity.device)
        return identity.inode;
    return identity.inode ^ (key_add(KEY_START, &identity.device, sizeof(identity.device)) | 1)
                                << DEVICE_SHIFT;
}

static struct fuse_attr tell(const struct served *share, struct share_node *node,
                             const struct stat *status)
{
    node->told_bytes = status->st_size;
    return (struct fuse_attr){
        .ino = guest_inode(share, identity_of(status)),
        .size = (uint64_t)status->st_size,
        .blocks = (uint64_t)status->st_blocks,
        .atime = (uint64_t)status->st_atim.tv_sec,
        .mtime = (uint64_t)status->st_mtim.tv_sec,
        .ctime = (uint64_t)status->st_ctim.tv_sec,
        .atimensec = (uint32_t)status->st_atim.tv_nsec,
        .mtimensec = (uint32_t)status->st_mtim.tv_nsec,
        .ctimensec = (uint32_t)status->st_ctim.tv_nsec,
        .mode = status->st_mode,
        .nlink = (uint32_t)status->st_nlink,
        .uid = share->host->is_pod ? status->st_uid : share->uid,
        .gid = share->host->is_pod ? status->st_gid : share->gid,
        .blksize = S_ISREG(status->st_mode) ? SHARE_TRANSFER_BYTES / 4 : 0,
    };
}

/* The guest's mount keeps a shared file in its cache, where no new command would renew it. */
static uint64_t valid_s(const struct served *share, const struct share_node *node)
{
    if (node->is_fixed)
        return FIXED_VALID_S;
    return share->is_file ? 0 : VALID_S;
}

int answer_attributes(struct operation *operation, const struct stat *status)
{
    struct fuse_attr_out out = {.attr_valid = valid_s(operation->share, operation->node),
                                .attr = tell(operation->share, operation->node, status)};

    return answer_add(operation, &out, sizeof(out));
}

int answer_entry(struct operation *operation, const char *name, const struct stat *status,
                 struct share_node **node)
{
    struct served *share = operation->share;
    struct share_node *found = share->is_file ? id_table_find(&share->nodes, SHARE_FILE_ID)
                                              : node_look_up(share, operation->node, name, status);

    if (!found)
        return -ENFILE;
    if (node)
        *node = found;

    struct fuse_entry_out out = {.nodeid = found->id,
                                 .entry_valid = found->is_fixed ? FIXED_VALID_S : VALID_S,
                                 .attr_valid = valid_s(share, found),
                                 .attr = tell(share, found, status)};
    return answer_add(operation, &out, sizeof(out));
}

static void add_path(struct wire_buffer *frame, const char *key, const struct served *share,
                     const struct share_node *node, const char *name)
{
    char storage[PATH_MAX];
    const char *path = "";

    if (share->is_file || node_path(share, node, name, storage, &path) == 0)
        wire_add_text(frame, key, path);
}

void report_change(const struct served *share, const char *what, struct share_node *node,
                   const char *name, const struct place_entry *to)
{
    struct wire_buffer frame = {0};

    if (share->host->reports_fd < 0)
        return;
    if (!name) {
        uint64_t now_ns = monotonic_ns();

        if (node->reported_ns && now_ns - node->reported_ns < REPORT_INTERVAL_NS)
            return;
        node->reported_ns = now_ns;
    }
    control_begin(&frame, CONTROL_SHARE_CHANGE);
    wire_add_number(&frame, "index", share->index);
    wire_add_text(&frame, "operation", what);
    add_path(&frame, "path", share, node, name);
    if (to)
        add_path(&frame, "to", share, to->parent, to->name);
    if (!frame.failed)
        write_full(share->host->reports_fd, frame.data, frame.length);
    wire_buffer_free(&frame);
}
