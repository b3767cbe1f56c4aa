#include "host/image/tool/squash_data.h"

#include "base/io.h"
#include "base/sparse.h"

#include <endian.h>
#include <string.h>

/* Beside a block's stored size. A size of 0 is a hole. */
#define BLOCK_IS_PLAIN (1U << 24)

_Static_assert(SPOOL_CHUNK_BYTES == SQUASH_BLOCK_BYTES, "a reader gives one block at a time");

void squash_data_expect(struct squash_data *data, uint64_t size_bytes)
{
    uint8_t *count = &data->files_of_size[size_bytes % SQUASH_SIZE_CLASSES];

    *count += *count < 2;
    data->file_count++;
}

int squash_data_append(struct squash_data *data, const void *bytes, size_t length,
                       struct error *err)
{
    if (pwrite_full(data->fd, bytes, length, data->end) < 0)
        return error_host(err, "cannot write the image: %m");
    data->end += length;
    return 0;
}

static int write_block(struct squash_data *data, const char *bytes, size_t length, uint32_t *stored,
                       struct error *err)
{
    size_t shorter = squash_compress(bytes, length, data->compressed);

    *stored = htole32((uint32_t)(shorter ?: length | BLOCK_IS_PLAIN));
    return squash_data_append(data, shorter ? data->compressed : bytes, shorter ?: length, err);
}

int squash_data_finish(struct squash_data *data, struct error *err)
{
    uint32_t stored;

    if (data->fragment_bytes == 0)
        return 0;
    squash_table_add_number(&data->fragments, data->end, sizeof(uint64_t));
    if (write_block(data, data->fragment, data->fragment_bytes, &stored, err) < 0)
        return -1;
    squash_table_add_number(&data->fragments, le32toh(stored), sizeof(uint64_t));
    data->fragment_count++;
    data->fragment_bytes = 0;
    return 0;
}

/* Moves a small file from the reader's chunk to the open fragment. */
static int add_to_fragment(struct squash_data *data, struct squash_extent *extent, size_t length,
                           struct error *err)
{
    if (length > sizeof(data->fragment) - data->fragment_bytes && squash_data_finish(data, err) < 0)
        return -1;
    extent->fragment = data->fragment_count;
    extent->fragment_offset = (uint32_t)data->fragment_bytes;
    memcpy(data->fragment + data->fragment_bytes, data->reader.chunk, length);
    data->fragment_bytes += length;
    return 0;
}

/* Writes a large file's blocks, and leaves a small one in the reader's chunk. */
static int read_content(struct squash_data *data, struct squash_extent *extent, bool wants_digest,
                        struct error *err)
{
    const char *chunk = data->reader.chunk;
    uint32_t *stored = extent->blocks;
    struct sha256_ctx hash;
    ssize_t got;

    sha256_init(&hash);
    while ((got = reader_next(&data->reader, err)) > 0) {
        if (wants_digest)
            sha256_update(&hash, (size_t)got, (const uint8_t *)chunk);
        if (extent->block_count == 0)
            break;
        if (is_all_zeros(chunk, (size_t)got))
            extent->hole_bytes += (uint64_t)got;
        else if (write_block(data, chunk, (size_t)got, stored, err) < 0)
            return -1;
        stored++;
    }
    sha256_digest(&hash, sizeof(extent->digest), extent->digest);
    return got < 0 ? -1 : 0;
}

/* The link that leads to an equal file, or where this one belongs. */
static struct squash_extent **find_equal(struct squash_data *data,
                                         const struct squash_extent *extent)
{
    uint64_t number;

    memcpy(&number, extent->digest, sizeof(number));
    struct squash_extent **link = &data->buckets[number % data->file_count];
    while (*link && memcmp((*link)->digest, extent->digest, sizeof(extent->digest)) != 0)
        link = &(*link)->next;
    return link;
}

const struct squash_extent *squash_data_add(struct squash_data *data, const struct content *content,
                                            struct error *err)
{
    static const struct squash_extent empty = {.fragment = SQUASH_NONE};
    uint64_t size_bytes = content->size_bytes;
    bool is_small = size_bytes < SQUASH_BLOCK_BYTES;
    size_t block_count = is_small ? 0 : (size_bytes - 1) / SQUASH_BLOCK_BYTES + 1;
    /* Most large files have a size of their own, and so need no digest. */
    bool may_repeat = data->files_of_size[size_bytes % SQUASH_SIZE_CLASSES] > 1;

    if (size_bytes == 0)
        return &empty;
    free(data->unshared);
    struct squash_extent *extent = calloc(1, sizeof(*extent) + block_count * sizeof(uint32_t));
    data->unshared = extent;
    if (!data->buckets)
        data->buckets = calloc(data->file_count, sizeof(*data->buckets));
    if (!extent || !data->buckets) {
        error_set(err, ERROR_HOST, "%m");
        return NULL;
    }
    extent->start = is_small ? 0 : data->end;
    extent->fragment = SQUASH_NONE;
    extent->block_count = block_count;

    uint64_t end_before = data->end;
    if (reader_open(&data->reader, data->spool, content, err) < 0)
        return NULL;
    int result = read_content(data, extent, may_repeat, err);
    reader_close(&data->reader);
    if (result < 0)
        return NULL;
    if (may_repeat) {
        struct squash_extent **link = find_equal(data, extent);

        if (*link) {
            data->end = end_before;
            return *link;
        }
        *link = extent;
        data->unshared = NULL;
    }
    return is_small && add_to_fragment(data, extent, size_bytes, err) < 0 ? NULL : extent;
}

void squash_data_free(struct squash_data *data)
{
    for (size_t i = 0; data->buckets && i < data->file_count; i++) {
        for (struct squash_extent *next, *extent = data->buckets[i]; extent; extent = next) {
            next = extent->next;
            free(extent);
        }
    }
    free(data->buckets);
    free(data->unshared);
    free(data->fragments.stored.bytes);
}
