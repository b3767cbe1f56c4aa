#include "base/snapshot_file.h"

#include "base/io.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#define MAGIC       "THMBSNAP"
#define MAGIC_BYTES 8
#define CRC_BYTES   4
#define COPY_AGAIN  "copy it again, or take a new snapshot"

struct snapshot_frame {
    char magic[MAGIC_BYTES];
    uint32_t format, length;
};

uint32_t snapshot_crc(const void *bytes, size_t length)
{
    return (uint32_t)crc32_z(0, bytes, length);
}

static void header_state(struct snapshot_frame *frame, struct snapshot_header *header,
                         struct state *state)
{
    state_bytes(state, frame->magic, MAGIC_BYTES);
    state_u32(state, &frame->format);
    state_u32(state, &frame->length);
    state_bytes(state, header->id, SNAPSHOT_ID_BYTES);
    state_bytes(state, header->base_id, SNAPSHOT_ID_BYTES);
    state_u64(state, &header->memory_bytes);
    state_u64(state, &header->latest.offset);
    state_u32(state, &header->latest.crc);
    state_u64(state, &header->inherited.offset);
    state_u32(state, &header->inherited.crc);
    assert(state->failure || state->position == SNAPSHOT_HEADER_BYTES);
}

void snapshot_file_seal(struct state *state, const struct snapshot_header *header)
{
    struct snapshot_frame frame = {.format = SNAPSHOT_FORMAT,
                                   .length = (uint32_t)state->position + CRC_BYTES};
    struct snapshot_header fields = *header;

    memcpy(frame.magic, MAGIC, MAGIC_BYTES);
    header_state(&frame, &fields, &(struct state){state->data, state->position});
    uint32_t crc = snapshot_crc(state->data, state->position);
    state_u32(state, &crc);
}

int snapshot_file_parse(struct snapshot_file *file, uint8_t *data, size_t length, struct error *err)
{
    struct snapshot_frame frame;
    uint32_t crc;

    file->body = (struct state){data, length, .loading = true};
    if (memcmp(data, MAGIC, min_u64(length, MAGIC_BYTES)) != 0)
        return error_config(err, "it does not start as a Thimble state file does; name the state "
                                 "file of a snapshot that Thimble took");
    header_state(&frame, &file->header, &file->body);
    if (length < SNAPSHOT_HEADER_BYTES + CRC_BYTES || length < frame.length)
        return error_config(err, "it is truncated, at %zu bytes; " COPY_AGAIN, length);

    /* Every format keeps this frame, so damage is told from a newer format. */
    file->body.size_bytes = length - CRC_BYTES;
    memcpy(&crc, data + file->body.size_bytes, CRC_BYTES);
    if (length != frame.length || crc != snapshot_crc(data, file->body.size_bytes))
        return error_config(err, "it is damaged: its checksum does not match; " COPY_AGAIN);
    if (frame.format != SNAPSHOT_FORMAT)
        return error_config(err,
                            "it has format %u and this release reads format %u; upgrade Thimble",
                            frame.format, SNAPSHOT_FORMAT);
    return 0;
}

static int read_and_parse(struct snapshot_file *file, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return error_config(err, "cannot open it: %m; check the path and its permissions");
    if (!S_ISREG(info.st_mode) || (uint64_t)info.st_size > SNAPSHOT_STATE_MAX_BYTES)
        return error_config(err,
                            "it is not a file of at most %" PRIu64 " MiB; name the state file, "
                            "not the memory",
                            SNAPSHOT_STATE_MAX_BYTES / MIB);

    AUTO_FREE uint8_t *data = malloc((size_t)info.st_size + 1);
    ssize_t length = data ? pread_full(fd, data, (size_t)info.st_size, 0) : -1;
    if (length < 0)
        return error_host(err, "cannot read it: %m");
    if (snapshot_file_parse(file, data, (size_t)length, err) < 0)
        return -1;
    data = NULL;
    return 0;
}

int snapshot_file_read(struct snapshot_file *file, const char *path, struct error *err)
{
    if (read_and_parse(file, path, err) == 0)
        return 0;
    file->body.data = NULL;
    return error_prefix(err, "snapshot %s", path);
}

bool snapshot_witness_holds(const struct snapshot_witness *witness, int memory_fd)
{
    uint8_t block[SNAPSHOT_WITNESS_BYTES];

    return witness->offset == SNAPSHOT_NO_WITNESS ||
           (pread_full(memory_fd, block, sizeof(block), witness->offset) == sizeof(block) &&
            snapshot_crc(block, sizeof(block)) == witness->crc);
}

int snapshot_check_memory(const struct snapshot_header *header, int memory_fd, const char *path,
                          struct error *err)
{
    struct stat info = {0};

    if (fstat(memory_fd, &info) < 0 || !S_ISREG(info.st_mode) ||
        (uint64_t)info.st_size != header->memory_bytes)
        return error_config(err,
                            "memory file %s has %" PRIu64 " bytes and its snapshot has %" PRIu64
                            "; it is truncated or belongs to another, so " COPY_AGAIN,
                            path, (uint64_t)info.st_size, header->memory_bytes);
    if (!snapshot_witness_holds(&header->latest, memory_fd))
        return error_config(err,
                            "memory file %s belongs to another snapshot than its state file; "
                            "use the pair that was written together, with every diff merged",
                            path);
    if (!snapshot_witness_holds(&header->inherited, memory_fd))
        return error_config(err,
                            "memory file %s is a diff that lacks its base snapshot; merge them "
                            "first (thimble merge BASE DIFF... DIR)",
                            path);
    return 0;
}

int snapshot_next_extent(int fd, uint64_t *start, uint64_t *end)
{
    off_t data = lseek(fd, (off_t)*end, SEEK_DATA);
    off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);

    if (hole < 0)
        return errno == ENXIO ? 0 : -1;
    *start = (uint64_t)data;
    *end = (uint64_t)hole;
    return 1;
}

int snapshot_overlay(int from_fd, int to_fd, void *buffer, size_t buffer_bytes)
{
    uint64_t offset = 0, end = 0;
    int found;

    while ((found = snapshot_next_extent(from_fd, &offset, &end)) > 0) {
        for (; offset < end; offset += buffer_bytes) {
            size_t length = min_u64(end - offset, buffer_bytes);

            if (pread_full(from_fd, buffer, length, offset) != (ssize_t)length ||
                pwrite_full(to_fd, buffer, length, offset) < 0)
                return -1;
        }
    }
    return found;
}
