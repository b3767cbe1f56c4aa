/* Reads the guest's layer into a list and a spool. It touches none of the host's files. */
#include "base/io.h"
#include "host/changes/changes.h"
#include "host/common/versions.h"
#include "host/copy/copy.h"

#include <string.h>

struct layer_receiver {
    struct changes *changes;
    struct tree_reader reader;
    const char *folders[TREE_DEPTH_MAX + 1]; /* The path of each that is open. */
    uint64_t spool_bytes;
};

static int spool(struct layer_receiver *receiver, struct change *change, const void *bytes,
                 size_t length)
{
    if (pwrite_full(receiver->changes->spool_fd, bytes, length, receiver->spool_bytes) < 0) {
        error_set(receiver->reader.err, ERROR_HOST, "cannot hold the guest's changes: %m");
        return blame_state_directory(receiver->reader.err);
    }
    receiver->spool_bytes += length;
    change->size_bytes += length;
    change->state_key = key_add(change->state_key, bytes, length);
    return 0;
}

static int take_content(struct layer_receiver *receiver, struct change *change)
{
    struct tree_reader *reader = &receiver->reader;
    const void *bytes;
    uint64_t length;
    int result;

    if (S_ISLNK(change->mode))
        return spool(receiver, change, reader->node.target, strlen(reader->node.target));
    while ((result = tree_read_content(reader, &bytes, &length)) == 1) {
        if (!bytes)
            return tree_malformed(reader, "a file has a hole");
        if (spool(receiver, change, bytes, length) < 0)
            return -1;
    }
    return result;
}

static mode_t mode_of(const struct tree_node *node)
{
    switch (node->type) {
    case FRAME_FILE:
        return S_IFREG | (node->mode & ACCESSPERMS);
    case FRAME_DIRECTORY:
        return S_IFDIR | (node->mode & ACCESSPERMS) | S_IRWXU;
    case FRAME_SYMLINK:
        return S_IFLNK | ACCESSPERMS;
    default:
        return 0;
    }
}

static int take_node(struct layer_receiver *receiver)
{
    struct changes *changes = receiver->changes;
    struct tree_reader *reader = &receiver->reader;
    struct change node = {.mode = mode_of(&reader->node), .offset = receiver->spool_bytes};
    const char *name = reader->node.name;

    if (reader->depth == 0)
        return S_ISDIR(node.mode) ? 0 : tree_malformed(reader, "the top is no folder");
    if (S_ISREG(node.mode) && frame_text(&reader->node_frame, "deleted"))
        node.kind = CHANGE_DELETED;
    if (!node.mode || (changes->file_name && (!S_ISREG(node.mode) || node.kind == CHANGE_DELETED ||
                                              strcmp(name, SHARE_FILE_NAME) != 0)))
        return tree_malformed(reader, "there is something that no layer holds");
    node.is_whole = frame_text(&reader->node_frame, "whole") != NULL;
    node.state_key = key_add(KEY_START, &node.mode, sizeof(node.mode));

    struct change *change =
        change_list_add(&changes->layer, node, receiver->folders[reader->depth - 1],
                        changes->file_name ? changes->file_name : name, reader->err);
    if (!change)
        return -1;
    receiver->folders[reader->depth] = change->path;
    return take_content(receiver, change);
}

static int ask(struct layer_receiver *receiver)
{
    struct tree_reader *reader = &receiver->reader;
    struct wire_buffer request = {0};
    struct frame answer;

    wire_begin(&request, FRAME_CHANGES);
    wire_add_text(&request, "path", receiver->changes->volume->guest);
    int result = wire_send(reader->link, &request, reader->err);
    wire_buffer_free(&request);
    if (result < 0 || wire_receive(reader->link, reader->node_storage, &answer, reader->err) < 0)
        return -1;
    if (answer.type != FRAME_OK)
        return wire_blame(reader->link, WIRE_PEER, frame_error(&answer, reader->err));
    /* A guest that lies about this gains nothing: it could read the latest files first. */
    receiver->changes->since_ns = frame_number(&answer, "since_ns", 0);
    return 0;
}

int changes_receive(struct changes *changes, struct wire_link *link, uint64_t max_bytes,
                    struct error *err)
{
    struct tree_target target = {.max_bytes = max_bytes ? max_bytes : COPY_DEFAULT_MAX_BYTES,
                                 .max_entries = COPY_DEFAULT_MAX_ENTRIES};
    AUTO_FREE struct layer_receiver *receiver = calloc(1, sizeof(*receiver));
    struct change_list *layer = &changes->layer;
    struct copy_totals totals = {0};

    if (!receiver)
        return error_memory(err);
    receiver->changes = changes;
    receiver->reader = (struct tree_reader){link, &target, &totals, err};
    receiver->folders[0] = "";
    tree_trail_set(&receiver->reader.trail, 0, changes->volume->guest);

    int result = ask(receiver);
    while (result == 0 && (result = tree_read_node(&receiver->reader)) == 1)
        result = receiver->reader.node.type == FRAME_LEAVE ? 0 : take_node(receiver);
    change_list_sort(layer);
    for (size_t i = 1; result == 0 && i < layer->count; i++) {
        if (strcmp(layer->items[i - 1].path, layer->items[i].path) == 0)
            result = tree_malformed(&receiver->reader, "a name comes twice");
    }
    return result;
}
