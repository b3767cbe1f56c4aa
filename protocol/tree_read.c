#include "protocol/hex.h"
#include "protocol/tree.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

int tree_malformed(struct tree_reader *reader, const char *what)
{
    return wire_blame(reader->link, WIRE_PEER,
                      error_host(reader->err, "the files that came are malformed: %s", what));
}

int tree_charge(struct tree_reader *reader, uint64_t size_bytes)
{
    if (!range_fits(reader->charged_bytes, size_bytes, reader->target->max_bytes))
        return error_config(reader->err,
                            "the copy would pass its limit of %" PRIu64
                            " bytes at %s; start the guest with a larger --copy-limit",
                            reader->target->max_bytes, reader->trail.text);
    reader->charged_bytes += size_bytes;
    return 0;
}

static int next_frame(struct tree_reader *reader, char *storage, struct frame *frame)
{
    if (wire_receive(reader->link, storage, frame, reader->err) < 0)
        return -1;
    if (frame->type == FRAME_ERROR)
        return wire_blame(reader->link, WIRE_PEER, frame_error(frame, reader->err));
    return 0;
}

static bool is_name(const char *text, size_t length)
{
    return length <= NAME_MAX && (length > 2 || strspn(text, ".") < length);
}

/* Whether `path` leads only downwards. */
static bool is_inner_path(const char *path)
{
    for (size_t length; is_name(path, length = strcspn(path, "/")); path += length + 1) {
        if (!path[length])
            return true;
    }
    return false;
}

static struct timespec read_time(const struct frame *frame, const char *ns_key,
                                 const char *seconds_key)
{
    uint64_t time_ns = frame_number(frame, ns_key, 0);

    if (!frame_text(frame, ns_key))
        return (struct timespec){.tv_nsec = UTIME_OMIT};
    return (struct timespec){(time_t)frame_number(frame, seconds_key, time_ns / NS_PER_S),
                             (long)(time_ns % NS_PER_S)};
}

static struct tree_node parse_node(const struct tree_reader *reader)
{
    const struct frame *frame = &reader->node_frame;
    mode_t allowed = TREE_MODE_BITS & ~(reader->target->trusted ? 0 : S_ISUID | S_ISGID);

    return (struct tree_node){
        .type = frame->type,
        .name = reader->depth > 0 ? frame_text(frame, "name") : NULL,
        .target = frame_text(frame, "target"),
        .mode = (mode_t)frame_number(frame, "mode", 0) & allowed,
        .atime = read_time(frame, "atime_ns", "atime_s"),
        .mtime = read_time(frame, "mtime_ns", "mtime_s"),
        .size_bytes = frame->type == FRAME_FILE ? frame_number(frame, "size", 0) : 0,
        .is_shared = frame_number(frame, "shared", 0),
        .is_implied = frame_number(frame, "implied", 0),
    };
}

static int check_kind(struct tree_reader *reader)
{
    const struct tree_node *node = &reader->node;

    switch (node->type) {
    case FRAME_FILE:
        return node->size_bytes > INT64_MAX ? tree_malformed(reader, "a file is too large") : 0;
    case FRAME_DIRECTORY:
        if (reader->depth == TREE_DEPTH_MAX)
            return tree_malformed(reader, "directories nest too deeply");
        return 0;
    case FRAME_HARD_LINK:
        if (node->target && !is_inner_path(node->target))
            return tree_malformed(reader, "a hard link leads out of the copy");
        __attribute__((fallthrough));
    case FRAME_SYMLINK:
        if (!node->target || !*node->target || strlen(node->target) >= PATH_MAX)
            return tree_malformed(reader, "a link has no usable target");
        __attribute__((fallthrough));
    case FRAME_FIFO:
        return reader->depth == 0 ? tree_malformed(reader, "a link or pipe is at the top") : 0;
    default:
        return tree_malformed(reader, "a frame is out of place");
    }
}

static int check_node(struct tree_reader *reader)
{
    const char *name = reader->node.name ? reader->node.name : "";

    if (reader->depth > 0) {
        if (strchr(name, '/') || !is_name(name, strlen(name)))
            return wire_blame(
                reader->link, WIRE_PEER,
                error_host(reader->err, "\"%.255s\" cannot be the name of a file", name));
        tree_trail_set(&reader->trail, reader->depth, name);
    }
    if (check_kind(reader) < 0)
        return -1;
    if (++reader->totals->entries > reader->target->max_entries)
        return error_config(reader->err, "the copy would pass its limit of %" PRIu64 " files",
                            reader->target->max_entries);
    bool is_free = reader->totals->entries <= TREE_FREE_ENTRIES;
    reader->content_left_bytes = reader->node.size_bytes;
    return tree_charge(reader, reader->node.size_bytes + (is_free ? 0 : TREE_ENTRY_BYTES));
}

static int read_any_node(struct tree_reader *reader)
{
    const struct frame *frame = &reader->node_frame;
    bool is_first = reader->node.type == 0;

    if (next_frame(reader, reader->node_storage, &reader->node_frame) < 0)
        return -1;
    if (reader->node.type == FRAME_DIRECTORY)
        reader->depth++;
    if (reader->depth == 0 && !is_first) {
        if (frame->type != FRAME_TREE_END)
            return tree_malformed(reader, "there is more than one top");
        reader->totals->skipped += frame_number(frame, "skipped", 0);
        return 0;
    }
    reader->node = parse_node(reader);
    if (frame->type == FRAME_LEAVE && reader->depth > 0) {
        reader->depth--;
        return 1;
    }
    return check_node(reader) < 0 ? -1 : 1;
}

int tree_read_node(struct tree_reader *reader)
{
    int result;

    /* A FIFO would hang whoever reads the files that came. */
    while ((result = read_any_node(reader)) == 1 && reader->node.type == FRAME_FIFO &&
           !reader->target->trusted)
        reader->totals->skipped++;
    return result;
}

int tree_read_xattr(struct tree_reader *reader, struct tree_xattr *xattr)
{
    const char *field = xattr->field;

    do {
        field = frame_next(&reader->node_frame, "xattr", field);
    } while (field && strncmp(field, TREE_XATTR_PREFIX, strlen(TREE_XATTR_PREFIX)) != 0);
    if (!field)
        return 0;

    const char *equals = strrchr(field, '=');
    size_t name_length = equals ? (size_t)(equals - field) : SIZE_MAX;
    xattr->field = field;
    xattr->length = equals ? strlen(equals + 1) / 2 : 0;
    if (name_length > NAME_MAX || xattr->length > sizeof(xattr->value) ||
        !hex_parse(equals + 1, '\0', xattr->value, xattr->length))
        return tree_malformed(reader, "an extended attribute cannot be read");
    memcpy(xattr->name, field, name_length);
    xattr->name[name_length] = '\0';
    return tree_charge(reader, name_length + xattr->length) < 0 ? -1 : 1;
}

int tree_read_content(struct tree_reader *reader, const void **bytes, uint64_t *length)
{
    struct frame frame;

    if (reader->content_left_bytes == 0)
        return 0;
    if (next_frame(reader, reader->content_storage, &frame) < 0)
        return -1;
    *bytes = frame.type == FRAME_DATA ? frame.payload : NULL;
    *length = frame.type == FRAME_HOLE ? frame_number(&frame, "size", 0) : frame.length;
    if ((frame.type != FRAME_DATA && frame.type != FRAME_HOLE) || *length == 0 ||
        *length > reader->content_left_bytes)
        return tree_malformed(reader, "a file's content does not match its size");
    reader->content_left_bytes -= *length;
    reader->totals->bytes += *length;
    return 1;
}
