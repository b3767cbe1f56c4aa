#include "guest/init/kept_output.h"

#include "protocol/detached_protocol.h"

#include <limits.h>
#include <string.h>

#define OUTPUT_PAGE_BYTES 4096

/* All but a command's newest are full. A bit for each byte costs the same however the two mix. */
struct output_page {
    struct output_page *next;
    uint8_t is_stderr[OUTPUT_PAGE_BYTES / CHAR_BIT];
    char bytes[OUTPUT_PAGE_BYTES];
};

static struct kept_output *outputs;
static size_t page_count;

static uint64_t kept_bytes(const struct kept_output *output)
{
    return output->end - output->start;
}

static void drop_oldest(struct kept_output *output)
{
    struct output_page *page = output->oldest;

    output->oldest = page->next;
    output->start += min_u64(OUTPUT_PAGE_BYTES, kept_bytes(output));
    page_count--;
    free(page);
}

void kept_output_open(struct kept_output *output)
{
    output->next = outputs;
    outputs = output;
}

void kept_output_close(struct kept_output *output)
{
    struct kept_output **link = &outputs;

    while (output->oldest)
        drop_oldest(output);
    while (*link != output)
        link = &(*link)->next;
    *link = output->next;
}

static void make_room(struct kept_output *output)
{
    struct kept_output *largest = output;

    if (kept_bytes(output) < DETACHED_OUTPUT_BYTES) {
        if (page_count < DETACHED_ALL_OUTPUT_BYTES / OUTPUT_PAGE_BYTES)
            return;
        for (struct kept_output *other = outputs; other; other = other->next)
            largest = kept_bytes(other) >= kept_bytes(largest) ? other : largest;
    }
    if (largest->oldest)
        drop_oldest(largest);
}

static bool add_page(struct kept_output *output)
{
    make_room(output);

    struct output_page *page = calloc(1, sizeof(*page));
    if (!page)
        return false;
    if (output->oldest)
        output->newest->next = page;
    else
        output->oldest = page;
    output->newest = page;
    page_count++;
    return true;
}

void kept_output_add(struct kept_output *output, bool is_stderr, const char *bytes, size_t length)
{
    while (length > 0) {
        size_t used = kept_bytes(output) % OUTPUT_PAGE_BYTES;
        size_t part = min_u64(length, OUTPUT_PAGE_BYTES - used);

        if (used == 0 && !add_page(output)) {
            /* What is kept can have no hole. */
            while (output->oldest)
                drop_oldest(output);
            output->start = output->end += length;
            return;
        }
        memcpy(output->newest->bytes + used, bytes, part);
        for (size_t i = used; is_stderr && i < used + part; i++)
            output->newest->is_stderr[i / CHAR_BIT] |= (uint8_t)BIT(i % CHAR_BIT);
        output->end += part;
        bytes += part;
        length -= part;
    }
}

static bool is_stderr_at(const struct output_page *page, size_t index)
{
    return page->is_stderr[index / CHAR_BIT] & BIT(index % CHAR_BIT);
}

struct output_run kept_output_at(const struct kept_output *output, uint64_t offset)
{
    const struct output_page *page = output->oldest;
    size_t index = offset - output->start;

    for (; index >= OUTPUT_PAGE_BYTES; index -= OUTPUT_PAGE_BYTES)
        page = page->next;

    size_t most = min_u64(OUTPUT_PAGE_BYTES - index, output->end - offset);
    struct output_run run = {page->bytes + index, 1, is_stderr_at(page, index)};
    while (run.length < most && is_stderr_at(page, index + run.length) == run.is_stderr)
        run.length++;
    return run;
}
