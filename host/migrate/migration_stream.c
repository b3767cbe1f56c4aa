#include "host/migrate/migration_stream.h"

#include "host/common/deadline.h"

#include <string.h>
#include <zlib.h>

#define MAGIC_BYTES (sizeof(MIGRATION_MAGIC) - 1)
/* Small enough that the two sides work at the same time. */
#define BATCH_BYTES  (128 * KIB)
#define BUFFER_BYTES (BATCH_BYTES + sizeof(struct message_header) + MESSAGE_MAX_BYTES)
#define QUOTED_BYTES 80

/* Little-endian, as every host of Thimble's is. */
struct stream_opening {
    char magic[MAGIC_BYTES];
    uint32_t format;
};

struct message_header {
    uint16_t type, target;
    uint32_t length;
    uint64_t offset;
    uint32_t payload_crc;
    uint32_t header_crc; /* Of all before it, so that no damaged length is waited for. */
};

void stream_free(struct migration_stream *stream)
{
    free(stream->input);
    free(stream->output);
}

int stream_blame(const struct migration_stream *stream, const char *what, struct error *err)
{
    return error_host(err,
                      "the stream from the %s is damaged (%s); use a command that passes bytes "
                      "unchanged, such as ssh without -t",
                      stream->peer, what);
}

int stream_check_cancel(const struct migration_stream *stream, struct error *err)
{
    if (!readable_by(stream->cancel_fd, 0))
        return 0;
    return error_coded(err, THIMBLE_ERROR_CANCELLED, "it was cancelled");
}

static int await_peer(const struct migration_stream *stream, int fd, short events,
                      struct error *err)
{
    struct pollfd watched[] = {{fd, events}, {stream->cancel_fd, POLLIN}};
    uint64_t deadline_ns = stream->idle_ms ? deadline_after(stream->idle_ms) : NEVER_NS;

    if (errno != EAGAIN && errno != EINTR)
        return error_host(err, "the stream to the %s broke: %m", stream->peer);
    if (poll_until(watched, ARRAY_SIZE(watched), deadline_ns) == 0)
        return error_host(err, "the %s did nothing for %u s", stream->peer, stream->idle_ms / 1000);
    return watched[1].revents ? stream_check_cancel(stream, err) : 0;
}

int stream_flush(struct migration_stream *stream, struct error *err)
{
    size_t length = stream->output_bytes;

    stream->output_bytes = 0;
    for (size_t done = 0; done < length;) {
        ssize_t written = write(stream->out_fd, stream->output + done, length - done);

        if (written < 0 && await_peer(stream, stream->out_fd, POLLOUT, err) < 0)
            return -1;
        if (written > 0) {
            done += (size_t)written;
            stream->sent_bytes += (uint64_t)written;
        }
    }
    return 0;
}

static int append(struct migration_stream *stream, const void *bytes, size_t length,
                  struct error *err)
{
    if (!stream->output && !(stream->output = malloc(BUFFER_BYTES)))
        return error_memory(err);
    if (length > 0)
        memcpy(stream->output + stream->output_bytes, bytes, length);
    stream->output_bytes += length;
    return 0;
}

static uint32_t checksum(const void *bytes, size_t length)
{
    return (uint32_t)crc32_z(0, bytes, length);
}

static uint32_t header_checksum(const struct message_header *header)
{
    return checksum(header, offsetof(struct message_header, header_crc));
}

int stream_send_opening(struct migration_stream *stream, struct error *err)
{
    struct stream_opening opening = {.format = MIGRATION_FORMAT};

    memcpy(opening.magic, MIGRATION_MAGIC, MAGIC_BYTES);
    return append(stream, &opening, sizeof(opening), err) < 0 ? -1 : stream_flush(stream, err);
}

int stream_add(struct migration_stream *stream, struct migration_message message, struct error *err)
{
    if (message.length > MESSAGE_MAX_BYTES)
        return error_host(err, "a message of %zu bytes is too long for the stream", message.length);

    struct message_header header = {(uint16_t)message.type, (uint16_t)message.target,
                                    (uint32_t)message.length, message.offset,
                                    checksum(message.payload, message.length)};
    header.header_crc = header_checksum(&header);
    if (append(stream, &header, sizeof(header), err) < 0 ||
        append(stream, message.payload, message.length, err) < 0)
        return -1;
    return stream->output_bytes >= BATCH_BYTES ? stream_flush(stream, err) : 0;
}

int stream_tell(struct migration_stream *stream, enum message_type type, struct error *err)
{
    return stream_add(stream, (struct migration_message){type}, err) < 0
               ? -1
               : stream_flush(stream, err);
}

/* Returns the next `length` bytes, which stay in the input; or NULL. */
static const uint8_t *peek(struct migration_stream *stream, size_t length, struct error *err)
{
    if (!stream->input && !(stream->input = malloc(BUFFER_BYTES))) {
        error_memory(err);
        return NULL;
    }
    while (stream->input_end - stream->input_start < length) {
        stream->input_end -= stream->input_start;
        memmove(stream->input, stream->input + stream->input_start, stream->input_end);
        stream->input_start = 0;

        ssize_t got = read(stream->in_fd, stream->input + stream->input_end,
                           length + BATCH_BYTES - stream->input_end);
        if (got == 0)
            error_set(err, ERROR_HOST, "the stream from the %s ended early", stream->peer);
        if (got == 0 || (got < 0 && await_peer(stream, stream->in_fd, POLLIN, err) < 0))
            return NULL;
        stream->input_end += got > 0 ? (size_t)got : 0;
    }
    return stream->input + stream->input_start;
}

/* Most often it is a greeting of the other host's shell. */
static int refuse_stranger(const struct migration_stream *stream, struct error *err)
{
    const char *text = (const char *)stream->input + stream->input_start;
    size_t length = stream->input_end - stream->input_start;
    const char *end = memchr(text, '\n', length);
    char quoted[QUOTED_BYTES];

    text_sanitize(quoted, sizeof(quoted), text, end ? (size_t)(end - text) : length);
    return error_config(err,
                        "the stream begins with \"%s\", which is not from Thimble's %s; join "
                        "`thimble migrate` to `thimble receive`, and let nothing else print there",
                        quoted, stream->peer);
}

int stream_receive_opening(struct migration_stream *stream, struct error *err)
{
    struct stream_opening opening;
    const uint8_t *bytes = NULL;

    for (size_t length = 1; length <= sizeof(opening); length++) {
        if (!(bytes = peek(stream, length, err)))
            return -1;
        if (memcmp(bytes, MIGRATION_MAGIC, min_u64(length, MAGIC_BYTES)) != 0)
            return refuse_stranger(stream, err);
    }
    memcpy(&opening, bytes, sizeof(opening));
    stream->input_start += sizeof(opening);
    if (opening.format != MIGRATION_FORMAT)
        return error_config(err,
                            "the %s speaks format %u of the stream, and this release format %d; "
                            "install the same release of Thimble on both hosts",
                            stream->peer, opening.format, MIGRATION_FORMAT);
    return 0;
}

int stream_receive(struct migration_stream *stream, struct migration_message *message,
                   struct error *err)
{
    struct message_header header;
    const uint8_t *bytes = peek(stream, sizeof(header), err);
    char reason[ERROR_MESSAGE_BYTES];

    if (!bytes)
        return -1;
    memcpy(&header, bytes, sizeof(header));
    if (header.header_crc != header_checksum(&header) || header.length > MESSAGE_MAX_BYTES)
        return stream_blame(stream, "a wrong header", err);
    if (!(bytes = peek(stream, sizeof(header) + header.length, err)))
        return -1;
    stream->input_start += sizeof(header) + header.length;
    *message = (struct migration_message){(enum message_type)header.type, header.target,
                                          header.offset, bytes + sizeof(header), header.length};
    if (header.payload_crc != checksum(message->payload, message->length))
        return stream_blame(stream, "a wrong checksum", err);
    if (message->type != MESSAGE_REFUSAL)
        return 0;

    stream->was_refused = true;
    text_sanitize(reason, sizeof(reason), message->payload, message->length);
    return error_config(err, "the %s says: %.800s", stream->peer, reason);
}

int stream_expect(struct migration_stream *stream, enum message_type type,
                  struct migration_message *message, struct error *err)
{
    struct migration_message ignored;

    message = message ? message : &ignored;
    if (stream_receive(stream, message, err) < 0)
        return -1;
    return message->type == type ? 0 : stream_blame(stream, "a message out of turn", err);
}
