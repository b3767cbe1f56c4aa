#include "tools/trace/replay/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#define SALVAGE "copy it again, or add --salvage to use "

static int check_header(const uint8_t *data, size_t size_bytes, struct error *err)
{
    uint32_t format;

    if (size_bytes < TRACE_HEADER_BYTES || memcmp(data, TRACE_MAGIC, TRACE_MAGIC_BYTES) != 0)
        return error_config(err, "it is not a trace; thimble-vmm-trace records one");
    memcpy(&format, data + TRACE_MAGIC_BYTES, sizeof(format));
    if (format != TRACE_FORMAT)
        return error_config(err,
                            "it has format %" PRIu32 ", and this Thimble reads format %d; use the "
                            "Thimble that recorded it",
                            format, TRACE_FORMAT);
    return 0;
}

int trace_find_device(const struct trace *trace, const char *name)
{
    for (int device = 0; device < TRACE_DEVICES_MAX; device++) {
        if (name[0] && strcmp(trace->names[device], name) == 0)
            return device;
    }
    return -1;
}

/* Devices are named as their threads are. */
static bool introduce(struct trace *trace, const struct record *record)
{
    static const char *const kinds[TRACE_DEVICE_KINDS] = {"block", "net", "vsock", "console"};
    uint64_t kind = record->values[0], number = record->values[1];
    char name[DEVICE_NAME_BYTES];

    if (kind >= TRACE_DEVICE_KINDS || number >= TRACE_DEVICES_MAX)
        return false;
    snprintf(name, sizeof(name), "%s%u", kinds[kind], (unsigned)number);
    if (kind == TRACE_VSOCK || kind == TRACE_CONSOLE)
        name[strlen(kinds[kind])] = '\0';
    if (trace_find_device(trace, name) >= 0)
        return false;
    memcpy(trace->names[record->device], name, sizeof(name));
    return true;
}

/* A device's first record introduces it. */
static bool fits(struct trace *trace, const struct record *record)
{
    bool known = trace->names[record->device][0];

    if (record->type == RECORD_END)
        return (uint64_t)record->values[0] < TRACE_ENDINGS;
    return record->type == RECORD_DEVICE ? !known && introduce(trace, record) : known;
}

static int check_crc(const uint8_t *data, size_t size_bytes, size_t crc_at, struct error *err)
{
    uint32_t crc;

    if (size_bytes - crc_at != TRACE_CRC_BYTES)
        return error_config(err, "it %s its checksum; " SALVAGE "it as it is",
                            size_bytes - crc_at < TRACE_CRC_BYTES ? "is cut short in"
                                                                  : "goes on after");
    memcpy(&crc, data + crc_at, sizeof(crc));
    if (crc != crc32_z(0, data, crc_at))
        return error_config(err, "it is damaged or was edited: its checksum is wrong; " SALVAGE
                                 "it as it is");
    return 0;
}

int trace_open(struct trace *trace, const uint8_t *data, size_t size_bytes, bool salvage,
               uint64_t most_records, struct error *err)
{
    size_t position = TRACE_HEADER_BYTES;

    *trace = (struct trace){data, position};
    if (check_header(data, size_bytes, err) < 0)
        return -1;
    for (uint64_t index = 1;; index++) {
        struct record record;
        size_t at = position;
        enum record_flaw flaw = record_decode(&record, data, size_bytes, &position);

        if (flaw || !fits(trace, &record))
            return salvage
                       ? 0
                       : error_config(
                             err, "it is %s record %" PRIu64 ", byte %zu%s; " SALVAGE "the rest",
                             flaw == RECORD_CUT_SHORT ? "cut short in" : "damaged at", index, at,
                             flaw == RECORD_CUT_SHORT ? " (was the monitor killed?)" : "");
        if (record.type == RECORD_END) {
            trace->has_end = trace->record_count == index - 1;
            trace->end = record;
            return salvage ? 0 : check_crc(data, size_bytes, position, err);
        }
        if (index <= most_records) {
            trace->size_bytes = position;
            trace->record_count = index;
        }
    }
}

struct trace_cursor trace_cursor(const struct trace *trace, int device)
{
    return (struct trace_cursor){trace, device, .next = TRACE_HEADER_BYTES};
}

bool cursor_next(struct trace_cursor *cursor)
{
    const struct trace *trace = cursor->trace;

    do {
        cursor->at = cursor->next;
        if (record_decode(&cursor->record, trace->data, trace->size_bytes, &cursor->next))
            return false;
        cursor->index++;
    } while (cursor->device != EVERY_DEVICE && cursor->record.device != cursor->device);
    return true;
}
