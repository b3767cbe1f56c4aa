/* A trace from anybody: it is read, printed and replayed. Most changes end in a divergence. */
#include "tools/trace/replay/player.h"
#include "tools/trace/replay/trace_print.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static void check_printing(const struct record *record)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    FILE *file = open_memstream(&text, &length);

    record_print(file, record, 0);
    record_print_json(file, record);
    fclose(file);
    for (size_t i = 0; i < length; i++)
        assert(text[i] >= ' ' && text[i] <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct trace trace;
    struct error err;

    if (trace_open(&trace, data, size_bytes, true, UINT64_MAX, &err) < 0)
        return 0;
    for (int device = 0; device < TRACE_DEVICES_MAX; device++) {
        struct play play;

        if (!trace.names[device][0])
            continue;
        play_device(&play, &trace, device);
        check_printing(&play.last.record);
        play_free(&play);
    }
    return 0;
}
