#include "host/migrate/offer.h"

#include "host/common/values.h"

#include <string.h>

/* Far more than a host has. Below it, no sum of sizes overflows. */
#define TARGET_MAX_BYTES (UINT64_C(1) << 50)
#define RELEASE_BYTES    32

void offer_free(struct offer *offer)
{
    free(offer->fields.bytes);
    free(offer->manifest_text.bytes);
    free(offer->defaults.bytes);
    free(offer->state.bytes);
    *offer = (struct offer){0};
}

struct frame offer_fields(const struct offer *offer)
{
    return (struct frame){FRAME_OK, offer->fields.bytes, (uint32_t)offer->fields.length};
}

uint64_t offer_target_bytes(const struct offer *offer, unsigned target)
{
    return target == TARGET_MEMORY ? offer->manifest.memory_bytes
                                   : offer->manifest.disks.items[target - 1].size_bytes;
}

static int send_part(struct migration_stream *stream, enum message_type type,
                     struct offer_part part, struct error *err)
{
    return stream_add(
        stream, (struct migration_message){type, .payload = part.bytes, .length = part.length},
        err);
}

int offer_send(struct migration_stream *stream, const struct offer *offer, struct error *err)
{
    if (stream_send_opening(stream, err) < 0 ||
        send_part(stream, MESSAGE_OFFER, offer->fields, err) < 0 ||
        send_part(stream, MESSAGE_MANIFEST, offer->manifest_text, err) < 0 ||
        send_part(stream, MESSAGE_DEFAULTS, offer->defaults, err) < 0 ||
        send_part(stream, MESSAGE_STATE, offer->state, err) < 0)
        return -1;
    return stream_flush(stream, err);
}

static int receive_part(struct migration_stream *stream, enum message_type type,
                        struct offer_part *part, struct error *err)
{
    struct migration_message message;

    if (stream_expect(stream, type, &message, err) < 0)
        return -1;
    *part = (struct offer_part){malloc(message.length + 1), message.length};
    if (!part->bytes)
        return error_memory(err);
    memcpy(part->bytes, message.payload, message.length);
    if ((type == MESSAGE_OFFER || type == MESSAGE_DEFAULTS) && part->length > 0 &&
        part->bytes[part->length - 1] != '\0')
        return stream_blame(stream, "a field without an end", err);
    return 0;
}

/* A later release may keep state in a guest that this one does not know of. */
static int check_release(const struct offer *offer, struct error *err)
{
    struct frame fields = offer_fields(offer);
    const char *release = frame_text(&fields, "release") ?: "";
    char shown[RELEASE_BYTES];

    if (strverscmp(release, THIMBLE_VERSION) <= 0)
        return 0;
    text_sanitize(shown, sizeof(shown), release, strlen(release));
    return error_config(err,
                        "the guest comes from release %s of Thimble, and the receiving host has "
                        "the earlier " THIMBLE_VERSION "; upgrade it there",
                        shown);
}

static bool is_hexadecimal(const char *text)
{
    return strlen(text) == OFFER_HEX_DIGITS && strspn(text, "0123456789abcdef") == OFFER_HEX_DIGITS;
}

static bool read_sizes(struct offer *offer, const struct frame *fields)
{
    const char *used = NULL;

    for (unsigned target = 0; target <= offer->manifest.disks.count; target++) {
        uint64_t size_bytes = offer_target_bytes(offer, target);

        if (!(used = frame_next(fields, "used", used)) || size_bytes > TARGET_MAX_BYTES)
            return false;
        offer->used_bytes[target] = min_u64(strtoull(used, NULL, 10), size_bytes);
    }
    return true;
}

static bool read_digests(struct offer *offer, const struct frame *fields)
{
    const struct disks *disks = &offer->manifest.disks;
    const char *digest = NULL;

    for (size_t i = 0; i < disks->count; i++) {
        if (!(digest = frame_next(fields, "digest", digest)) ||
            (disks->items[i].read_only && !is_hexadecimal(digest)))
            return false;
        offer->digests[i] = disks->items[i].read_only ? digest : NULL;
    }
    return true;
}

int offer_receive(struct migration_stream *stream, struct offer *offer, struct error *err)
{
    const struct offer_part *text = &offer->manifest_text;
    struct manifest *manifest = &offer->manifest;

    if (stream_receive_opening(stream, err) < 0 ||
        receive_part(stream, MESSAGE_OFFER, &offer->fields, err) < 0 ||
        check_release(offer, err) < 0 ||
        receive_part(stream, MESSAGE_MANIFEST, &offer->manifest_text, err) < 0 ||
        receive_part(stream, MESSAGE_DEFAULTS, &offer->defaults, err) < 0 ||
        receive_part(stream, MESSAGE_STATE, &offer->state, err) < 0)
        return -1;
    if (text->length > MANIFEST_MAX_BYTES ||
        manifest_parse(text->bytes, text->length, manifest, err) < 0 || manifest->diff ||
        !manifest->disks.items[0].read_only)
        return stream_blame(stream, "a wrong manifest", err);

    struct frame fields = offer_fields(offer);
    offer->kept = frame_number(&fields, "kept", 0);
    offer->time_left_ms = frame_number(&fields, "time_left", 0);
    offer->seed = frame_text(&fields, "seed");
    if (!read_sizes(offer, &fields) || !read_digests(offer, &fields) ||
        (offer->seed && !is_hexadecimal(offer->seed)))
        return stream_blame(stream, "a wrong offer", err);
    return 0;
}
