#include "fuzz/common/records.h"

#include <string.h>

/* Longer inputs find little more, and run slower. */
#define RECORDS_MAX      48
#define RECORD_MAX_BYTES 1024
#define FRESH_MAX_BYTES  24

size_t LLVMFuzzerMutate(uint8_t *data, size_t size_bytes, size_t max_bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size_bytes, size_t max_bytes, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_bytes, const uint8_t *second,
                                 size_t second_bytes, uint8_t *out, size_t max_bytes,
                                 unsigned seed);

struct record_span {
    size_t start, size_bytes;
};

static unsigned random_state;

static size_t below(size_t limit)
{
    return (size_t)rand_r(&random_state) % limit;
}

/* Zero asks for what is well formed, so most arguments should be zero or small. */
static uint8_t random_argument(void)
{
    static const unsigned limits[] = {1, 1, 1, 2, 4, 16, 256, 256};

    return below(limits[below(ARRAY_SIZE(limits))]);
}

size_t record_bytes(const uint8_t *data, size_t left_bytes)
{
    uint64_t length = 0;

    if (left_bytes < record_format.header_bytes)
        return 0;
    memcpy(&length, data + record_format.length_offset, record_format.length_bytes);
    return range_fits(record_format.header_bytes, length, left_bytes)
               ? record_format.header_bytes + length
               : 0;
}

/* Picks a record, or with `or_end` perhaps the empty place after the last. Counts them too. */
static struct record_span pick(const uint8_t *data, size_t size_bytes, bool or_end, size_t *count)
{
    struct record_span next = {min_u64(record_format.prefix_bytes, size_bytes)}, picked = next;

    *count = 0;
    while ((next.size_bytes = record_bytes(data + next.start, size_bytes - next.start))) {
        if (below(++*count) == 0)
            picked = next;
        next.start += next.size_bytes;
    }
    return or_end && below(3) == 0 ? next : picked;
}

static size_t set_length(uint8_t *record, uint64_t length)
{
    memcpy(record + record_format.length_offset, &length, record_format.length_bytes);
    return record_format.header_bytes + length;
}

static size_t invent(uint8_t *record)
{
    for (size_t i = 0; i < record_format.header_bytes + FRESH_MAX_BYTES; i++)
        record[i] = i == 0 ? below(256) : random_argument();
    return set_length(record, below(FRESH_MAX_BYTES + 1));
}

static size_t edit(uint8_t *record, size_t size_bytes)
{
    size_t header_bytes = record_format.header_bytes;
    size_t length = size_bytes - header_bytes;
    size_t most = min_u64(BIT(8 * record_format.length_bytes) - 1, RECORD_MAX_BYTES - header_bytes);

    if (below(6) == 0) {
        record[below(record_format.length_offset)] = below(2) ? random_argument() : below(128);
    } else if (record_format.holds_arguments && below(3) > 0) {
        size_t offset = below(min_u64(length + 4, most));

        record[header_bytes + offset] = below(2) ? random_argument() : below(256);
        length = max_u64(length, offset + 1);
    } else {
        length = LLVMFuzzerMutate(record + header_bytes, length, min_u64(length + 32, most));
    }
    return set_length(record, length);
}

/* Puts `bytes` in place of `old` if there is room, and returns the size of the whole. */
static size_t replace(uint8_t *data, size_t size_bytes, size_t max_bytes, struct record_span old,
                      const uint8_t *bytes, size_t length)
{
    size_t end = old.start + old.size_bytes;

    if (size_bytes - old.size_bytes + length > max_bytes)
        return size_bytes;
    memmove(data + old.start + length, data + end, size_bytes - end);
    memcpy(data + old.start, bytes, length);
    return size_bytes - old.size_bytes + length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size_bytes, size_t max_bytes, unsigned seed)
{
    uint8_t record[RECORD_MAX_BYTES] = {0};
    size_t count;

    random_state = seed;
    struct record_span old = pick(data, size_bytes, false, &count);
    size_t length = old.size_bytes, action = below(10);
    if (length > sizeof(record) || (!record_format.holds_arguments && (count == 0 || action == 9)))
        return LLVMFuzzerMutate(data, size_bytes, max_bytes);

    memcpy(record, data + old.start, length);
    if (count > 0 && action < 5)
        return replace(data, size_bytes, max_bytes, old, record, edit(record, length));
    /* 5 drops a record, 6 moves it, 7 copies it, and the rest add a new one. */
    if (action <= 6 || count >= RECORDS_MAX)
        size_bytes = replace(data, size_bytes, max_bytes, old, record, 0);
    if (action == 5 && count > 1)
        return size_bytes;
    if (action >= 8 || count == 0)
        length = record_format.holds_arguments ? invent(record) : edit(record, length);
    struct record_span place = {pick(data, size_bytes, true, &count).start};
    return replace(data, size_bytes, max_bytes, place, record, length);
}

/* Puts a few of the second input's records in the first. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_bytes, const uint8_t *second,
                                 size_t second_bytes, uint8_t *out, size_t max_bytes, unsigned seed)
{
    size_t count;

    random_state = seed;
    first_bytes = min_u64(first_bytes, max_bytes);
    memcpy(out, first, first_bytes);
    size_t start = pick(second, second_bytes, false, &count).start, end = start;
    struct record_span place = {pick(out, first_bytes, true, &count).start};
    for (size_t left = 1 + below(8); left > 0 && count++ < RECORDS_MAX; left--)
        end += record_bytes(second + end, second_bytes - end);
    return replace(out, first_bytes, max_bytes, place, second + start, end - start);
}
