#include "host/image/tool/squash_table.h"

#include <endian.h>
#include <lz4.h>
#include <string.h>

/* In the 16 bits before each block, beside its length. */
#define BLOCK_IS_PLAIN 0x8000U
#define OFFSET_BITS    16

void byte_list_add(struct byte_list *list, const void *bytes, size_t length)
{
    if (length > list->capacity - list->length) {
        size_t capacity = 2 * (list->length + length);
        uint8_t *larger = realloc(list->bytes, capacity);

        if (!larger) {
            list->has_failed = true;
            return;
        }
        list->bytes = larger;
        list->capacity = capacity;
    }
    if (length > 0)
        memcpy(list->bytes + list->length, bytes, length);
    list->length += length;
}

void byte_list_add_number(struct byte_list *list, uint64_t value, size_t width_bytes)
{
    byte_list_add(list, &(uint64_t){htole64(value)}, width_bytes);
}

/* LZ4, since each guest expands what it reads. */
size_t squash_compress(const char *bytes, size_t length, char *compressed)
{
    return (size_t)LZ4_compress_default(bytes, compressed, (int)length, (int)length - 1);
}

void squash_table_finish(struct squash_table *table)
{
    char compressed[SQUASH_TABLE_BLOCK_BYTES];

    if (table->open_bytes == 0)
        return;
    size_t length = squash_compress(table->open, table->open_bytes, compressed);
    byte_list_add_number(&table->stored, length ?: table->open_bytes | BLOCK_IS_PLAIN,
                         sizeof(uint16_t));
    byte_list_add(&table->stored, length ? compressed : table->open, length ?: table->open_bytes);
    table->open_bytes = 0;
}

void squash_table_add(struct squash_table *table, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        size_t part = min_u64(length - done, sizeof(table->open) - table->open_bytes);

        memcpy(table->open + table->open_bytes, (const char *)bytes + done, part);
        table->open_bytes += part;
        done += part;
        if (table->open_bytes == sizeof(table->open))
            squash_table_finish(table);
    }
}

void squash_table_add_number(struct squash_table *table, uint64_t value, size_t width_bytes)
{
    squash_table_add(table, &(uint64_t){htole64(value)}, width_bytes);
}

struct squash_position squash_table_position(const struct squash_table *table)
{
    return (struct squash_position){(uint32_t)table->stored.length, (uint16_t)table->open_bytes};
}

uint64_t squash_reference(struct squash_position position)
{
    return (uint64_t)position.block << OFFSET_BITS | position.offset;
}

void squash_table_locate_blocks(const struct squash_table *table, uint64_t start,
                                struct byte_list *locations)
{
    uint16_t header;

    for (size_t at = 0; at < table->stored.length;
         at += sizeof(header) + (le16toh(header) & ~BLOCK_IS_PLAIN)) {
        memcpy(&header, table->stored.bytes + at, sizeof(header));
        byte_list_add_number(locations, start + at, sizeof(uint64_t));
    }
}
