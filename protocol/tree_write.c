#include "protocol/tree.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>

static bool reader_has_answered(const struct tree_writer *writer)
{
    struct pollfd watched = {.fd = writer->link->fd, .events = POLLIN};

    return poll(&watched, 1, 0) > 0;
}

static int flush(struct tree_writer *writer)
{
    struct frame answer;

    if (!reader_has_answered(writer)) {
        if (wire_send(writer->link, &writer->frames, writer->err) == 0)
            return 0;
        if (writer->link->failure == WIRE_TIMED_OUT || !reader_has_answered(writer))
            return -1;
    }
    if (wire_receive(writer->link, writer->answer, &answer, writer->err) < 0)
        return -1;
    return wire_blame(writer->link, WIRE_PEER, frame_error(&answer, writer->err));
}

/* Small frames travel together. */
static int begin_frame(struct tree_writer *writer, enum frame_type type)
{
    if ((writer->frames.length >= FRAME_DATA_MAX_BYTES || writer->frames.failed) &&
        flush(writer) < 0)
        return -1;
    wire_begin(&writer->frames, type);
    return 0;
}

static void add_time(struct wire_buffer *frames, const char *ns_key, const char *seconds_key,
                     struct timespec time)
{
    uint64_t seconds = (uint64_t)time.tv_sec;

    if (time.tv_nsec == UTIME_OMIT)
        return;
    if (seconds >= UINT64_MAX / NS_PER_S) {
        wire_add_number(frames, seconds_key, seconds);
        seconds = 0;
    }
    wire_add_number(frames, ns_key, seconds * NS_PER_S + (uint64_t)time.tv_nsec);
}

int tree_write_node(struct tree_writer *writer, const struct tree_node *node)
{
    struct wire_buffer *frames = &writer->frames;

    if (begin_frame(writer, node->type) < 0)
        return -1;
    if (node->type == FRAME_LEAVE)
        return 0;
    wire_add_text(frames, "name", node->name);
    wire_add_text(frames, "target", node->target);
    wire_add_number(frames, "mode", node->mode & ~(mode_t)S_IFMT);
    add_time(frames, "mtime_ns", "mtime_s", node->mtime);
    add_time(frames, "atime_ns", "atime_s", node->atime);
    if (node->type == FRAME_FILE)
        wire_add_number(frames, "size", node->size_bytes);
    wire_add_text(frames, "shared", node->is_shared ? "1" : NULL);
    wire_add_text(frames, "implied", node->is_implied ? "1" : NULL);
    writer->xattr_bytes = 0;
    writer->totals->entries++;
    return 0;
}

void tree_write_xattr(struct tree_writer *writer, const char *name, const void *value,
                      size_t length)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = value;

    if (strncmp(name, TREE_XATTR_PREFIX, strlen(TREE_XATTR_PREFIX)) != 0 ||
        strlen(name) > NAME_MAX ||
        !range_fits(writer->xattr_bytes, strlen(name) + length, TREE_XATTRS_MAX_BYTES))
        return;
    writer->xattr_bytes += strlen(name) + length;
    wire_add_bytes(&writer->frames, "xattr=", strlen("xattr="));
    wire_add_bytes(&writer->frames, name, strlen(name));
    wire_add_bytes(&writer->frames, "=", 1);
    for (size_t i = 0; i < length; i++)
        wire_add_bytes(&writer->frames, (char[]){digits[bytes[i] >> 4], digits[bytes[i] & 0xf]}, 2);
    wire_add_bytes(&writer->frames, "", 1);
}

int tree_write_data(struct tree_writer *writer, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length; done += FRAME_DATA_MAX_BYTES) {
        if (begin_frame(writer, FRAME_DATA) < 0)
            return -1;
        wire_add_bytes(&writer->frames, (const char *)bytes + done,
                       min_u64(length - done, FRAME_DATA_MAX_BYTES));
    }
    writer->totals->bytes += length;
    return 0;
}

static int write_zeros(struct tree_writer *writer, uint64_t size_bytes)
{
    AUTO_FREE void *zeros = calloc(1, FRAME_DATA_MAX_BYTES);

    if (!zeros)
        return error_host(writer->err, "cannot copy a sparse file: %m");
    for (uint64_t done = 0; done < size_bytes; done += FRAME_DATA_MAX_BYTES) {
        if (tree_write_data(writer, zeros, min_u64(size_bytes - done, FRAME_DATA_MAX_BYTES)) < 0)
            return -1;
    }
    return 0;
}

int tree_write_hole(struct tree_writer *writer, uint64_t size_bytes)
{
    if (size_bytes == 0)
        return 0;
    if (!writer->is_level_2)
        return write_zeros(writer, size_bytes);
    if (begin_frame(writer, FRAME_HOLE) < 0)
        return -1;
    wire_add_number(&writer->frames, "size", size_bytes);
    writer->totals->bytes += size_bytes;
    return 0;
}

int tree_write_end(struct tree_writer *writer)
{
    if (begin_frame(writer, FRAME_TREE_END) < 0)
        return -1;
    wire_add_number(&writer->frames, "skipped", writer->totals->skipped);
    return flush(writer);
}
