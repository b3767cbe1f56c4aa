#include "tools/trace/replay/trace_print.h"

#include <inttypes.h>
#include <linux/virtio_mmio.h>
#include <string.h>

#define SHOWN_BYTES      32
#define SHOWN_TEXT_BYTES 80

#define REGISTER(name) [VIRTIO_MMIO_##name / 4] = #name

static const char *const registers[VIRTIO_MMIO_CONFIG / 4] = {
    REGISTER(MAGIC_VALUE),       REGISTER(VERSION),
    REGISTER(DEVICE_ID),         REGISTER(VENDOR_ID),
    REGISTER(DEVICE_FEATURES),   REGISTER(DEVICE_FEATURES_SEL),
    REGISTER(DRIVER_FEATURES),   REGISTER(DRIVER_FEATURES_SEL),
    REGISTER(QUEUE_SEL),         REGISTER(QUEUE_NUM_MAX),
    REGISTER(QUEUE_NUM),         REGISTER(QUEUE_READY),
    REGISTER(QUEUE_NOTIFY),      REGISTER(INTERRUPT_STATUS),
    REGISTER(INTERRUPT_ACK),     REGISTER(STATUS),
    REGISTER(QUEUE_DESC_LOW),    REGISTER(QUEUE_DESC_HIGH),
    REGISTER(QUEUE_AVAIL_LOW),   REGISTER(QUEUE_AVAIL_HIGH),
    REGISTER(QUEUE_USED_LOW),    REGISTER(QUEUE_USED_HIGH),
    REGISTER(CONFIG_GENERATION),
};

static bool is_one_of(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

static void print_value(FILE *file, const struct record *record, unsigned index)
{
    static const char *const in_hex[] = {"address", "value", "events", "request", NULL};
    static const char *const places[] = {"descriptors", "available", "used"};
    const char *name = record_kinds[record->type].values[index];
    int64_t value = record->values[index];
    bool is_access = record->type == RECORD_READ || record->type == RECORD_WRITE;

    if (is_access && strcmp(name, "offset") == 0) {
        if (value >= VIRTIO_MMIO_CONFIG)
            fprintf(file, " CONFIG+%" PRId64, value - VIRTIO_MMIO_CONFIG);
        else if (value >= 0 && value % 4 == 0 && registers[value / 4])
            fprintf(file, " %s", registers[value / 4]);
        else
            fprintf(file, " offset=%#" PRIx64, value);
    } else if (strcmp(name, "place") == 0) {
        if (value > PLACE_BUFFER)
            fprintf(file, " (queue %" PRId64 " %s)", (value - 1) / RING_PLACES,
                    places[(value - 1) % RING_PLACES]);
    } else if (strcmp(name, "result") == 0 && value < 0 && value > INT32_MIN &&
               strerrorname_np((int)-value)) {
        fprintf(file, " result=%s", strerrorname_np((int)-value));
    } else if (strcmp(name, "address") != 0 || value != TRACE_OWN_MEMORY) {
        fprintf(file, is_one_of(name, in_hex) ? " %s=%#" PRIx64 : " %s=%" PRId64, name, value);
    }
}

static bool is_text(const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if ((bytes[i] < ' ' || bytes[i] > '~') && bytes[i] != '\n' && bytes[i] != '\r')
            return false;
    }
    /* Shorter ones are most likely numbers. */
    return length > sizeof(uint32_t);
}

static void print_text(FILE *file, const uint8_t *bytes, size_t length)
{
    fputs(" \"", file);
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] == '\n' || bytes[i] == '\r')
            fputs(bytes[i] == '\n' ? "\\n" : "\\r", file);
        else
            fprintf(file, bytes[i] == '"' || bytes[i] == '\\' ? "\\%c" : "%c", bytes[i]);
    }
    fputc('"', file);
}

static void print_bytes(FILE *file, const uint8_t *bytes, size_t length)
{
    size_t shown = min_u64(length, SHOWN_TEXT_BYTES);

    if (is_text(bytes, shown)) {
        print_text(file, bytes, shown);
    } else {
        shown = min_u64(length, SHOWN_BYTES);
        for (size_t i = 0; i < shown; i++)
            fprintf(file, i % 4 == 0 ? " %02x" : "%02x", bytes[i]);
    }
    if (shown < length)
        fputs(" ...", file);
}

void record_print(FILE *file, const struct record *record, size_t from)
{
    fputs(record_kinds[record->type].name, file);
    for (unsigned i = 0; i < record_value_count(record->type); i++)
        print_value(file, record, i);
    if (record->length == 0)
        return;
    fprintf(file, " [%zu]", record->length);
    if (record->bytes && from > 0)
        fprintf(file, " from byte %zu:", from);
    if (record->bytes)
        print_bytes(file, (const uint8_t *)record->bytes + from, record->length - from);
}

void record_print_json(FILE *file, const struct record *record)
{
    static const char digits[] = "0123456789abcdef";
    const struct record_kind *kind = &record_kinds[record->type];
    const uint8_t *bytes = record->bytes;

    fprintf(file, "\"record\": \"%s\"", kind->name);
    for (unsigned i = 0; i < record_value_count(record->type); i++)
        fprintf(file, ", \"%s\": %" PRId64, kind->values[i], record->values[i]);
    if (kind->bytes == BYTES_NONE)
        return;
    fprintf(file, ", \"length\": %zu", record->length);
    if (!bytes)
        return;
    fputs(", \"bytes\": \"", file);
    for (size_t i = 0; i < record->length; i++) {
        putc_unlocked(digits[bytes[i] >> 4], file);
        putc_unlocked(digits[bytes[i] & 0xf], file);
    }
    fputc('"', file);
}
