#include "protocol/wire.h"

#include <endian.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define HEADER_BYTES         sizeof(struct frame_header)
#define FIRST_CAPACITY_BYTES 256

struct frame_header wire_header(enum frame_type type, uint32_t length)
{
    return (struct frame_header){PROTOCOL_VERSION, (uint8_t)type, 0, htole32(length)};
}

static bool append(struct wire_buffer *buffer, const void *bytes, size_t length)
{
    if (buffer->failed)
        return false;
    if (length > buffer->capacity - buffer->length) {
        size_t capacity = max_u64(buffer->length + length, 2 * buffer->capacity);
        capacity = max_u64(capacity, FIRST_CAPACITY_BYTES);
        uint8_t *data = realloc(buffer->data, capacity);

        if (!data) {
            buffer->failed = true;
            return false;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    if (length > 0)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    return true;
}

void wire_begin(struct wire_buffer *buffer, enum frame_type type)
{
    struct frame_header header = wire_header(type, 0);

    buffer->frame_start = buffer->length;
    append(buffer, &header, sizeof(header));
}

void wire_add_bytes(struct wire_buffer *buffer, const void *bytes, size_t length)
{
    size_t payload_bytes = buffer->length - buffer->frame_start - HEADER_BYTES;

    if (!range_fits(payload_bytes, length, FRAME_REQUEST_MAX_BYTES))
        buffer->failed = true;
    if (!append(buffer, bytes, length))
        return;
    uint32_t field = htole32((uint32_t)(payload_bytes + length));
    memcpy(buffer->data + buffer->frame_start + offsetof(struct frame_header, length), &field,
           sizeof(field));
}

void wire_add_frames(struct wire_buffer *buffer, const void *frames, size_t length)
{
    append(buffer, frames, length);
}

void wire_add_text(struct wire_buffer *buffer, const char *key, const char *value)
{
    if (!value)
        return;
    wire_add_bytes(buffer, key, strlen(key));
    wire_add_bytes(buffer, "=", 1);
    wire_add_bytes(buffer, value, strlen(value) + 1);
}

/* Without printf, whose pages a fresh clone would have to fault in. */
void wire_add_number(struct wire_buffer *buffer, const char *key, uint64_t value)
{
    char text[sizeof("18446744073709551615")] = "";
    char *first = text + sizeof(text) - 1;

    do {
        *--first = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    wire_add_text(buffer, key, first);
}

bool wire_add_cut_text(struct wire_buffer *buffer, const char *key, const char *value,
                       size_t max_bytes)
{
    if (!value)
        return true;

    size_t length = strnlen(value, max_bytes);
    wire_add_bytes(buffer, key, strlen(key));
    wire_add_bytes(buffer, "=", 1);
    wire_add_bytes(buffer, value, length);
    wire_add_bytes(buffer, "", 1);
    return !value[length];
}

bool wire_add_values(struct wire_buffer *buffer, const struct frame *from, const char *key,
                     size_t max_bytes)
{
    size_t overhead_bytes = strlen(key) + sizeof("=");

    for (const char *value = NULL; (value = frame_next(from, key, value));) {
        if (max_bytes <= overhead_bytes ||
            !wire_add_cut_text(buffer, key, value, max_bytes - overhead_bytes))
            return false;
        max_bytes -= overhead_bytes + strlen(value);
    }
    return true;
}

void wire_buffer_free(struct wire_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct wire_buffer){0};
}

static bool carries_bytes(enum frame_type type)
{
    return type == FRAME_STDIN || type == FRAME_STDOUT || type == FRAME_STDERR ||
           type == FRAME_DATA;
}

ssize_t wire_parse(const void *bytes, size_t available, uint32_t max_bytes, struct frame *frame,
                   struct error *err)
{
    struct frame_header header;

    if (available < HEADER_BYTES)
        return HEADER_BYTES;
    memcpy(&header, bytes, HEADER_BYTES);
    uint32_t length = le32toh(header.length);
    if (header.version == 0 || header.version > PROTOCOL_VERSION)
        return error_host(err, "a frame has protocol version %u, and the latest known is %u",
                          header.version, PROTOCOL_VERSION);
    if (length > max_bytes)
        return error_host(err, "a frame of %u bytes is over the limit of %u", length, max_bytes);
    if (available - HEADER_BYTES >= length) {
        const char *payload = (const char *)bytes + HEADER_BYTES;

        if (!carries_bytes(header.type) && length > 0 && payload[length - 1] != '\0')
            return error_host(err, "the last field of a frame has no end");
        *frame = (struct frame){header.type, payload, length};
    }
    return (ssize_t)(HEADER_BYTES + length);
}

const char *frame_next(const struct frame *frame, const char *key, const char *previous)
{
    if (carries_bytes(frame->type) || frame->length == 0)
        return NULL;
    const char *end = frame->payload + frame->length;
    const char *field = previous ? previous + strlen(previous) + 1 : frame->payload;
    size_t key_length = strlen(key);

    for (; field < end; field += strlen(field) + 1) {
        if (strncmp(field, key, key_length) == 0 && field[key_length] == '=')
            return field + key_length + 1;
    }
    return NULL;
}

const char *frame_text(const struct frame *frame, const char *key)
{
    return frame_next(frame, key, NULL);
}

uint64_t frame_number(const struct frame *frame, const char *key, uint64_t fallback)
{
    const char *text = frame_text(frame, key);
    uint64_t value = 0;

    if (!text || !*text)
        return fallback;
    for (; *text; text++) {
        if (*text < '0' || *text > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *text - '0', &value))
            return fallback;
    }
    return value;
}

void wire_make_printable(struct error *err)
{
    for (unsigned char *byte = (unsigned char *)err->message; *byte; byte++) {
        bool is_c1_control = byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0;

        if (is_c1_control)
            byte[1] = '?';
        if (is_c1_control || *byte < ' ' || *byte == 0x7f)
            *byte = '?';
    }
}

int frame_error(const struct frame *frame, struct error *err)
{
    const char *message = frame_text(frame, "message");

    error_set(err, ERROR_HOST, "%s", message ? message : "the guest gave no reason");
    wire_make_printable(err);
    return -1;
}

static bool is_cancelled(const struct wire_link *link)
{
    return link->cancel_fd && poll(&(struct pollfd){*link->cancel_fd, POLLIN}, 1, 0) > 0;
}

static int give_up(struct wire_link *link, struct error *err)
{
    if (is_cancelled(link))
        return wire_blame(link, WIRE_CANCELLED, error_host(err, "the call was cancelled"));
    return wire_blame(link, WIRE_TIMED_OUT, error_host(err, "the guest did not answer in time"));
}

static bool must_give_up(const struct wire_link *link)
{
    return (link->deadline_ns != 0 && monotonic_ns() >= link->deadline_ns) || is_cancelled(link);
}

/* After a transfer failed with errno: waits if that helps, and returns 0 to try again. */
static int await(struct wire_link *link, short events, struct error *err)
{
    if (errno == EINTR)
        return 0;
    if (errno != EAGAIN)
        return wire_blame(link, WIRE_BROKEN,
                          error_host(err, "the connection to the guest broke: %m"));

    uint64_t wait_ms = link->idle_ms ? link->idle_ms : UINT64_MAX;
    if (link->deadline_ns != 0) {
        uint64_t left_ns = link->deadline_ns - min_u64(monotonic_ns(), link->deadline_ns);
        wait_ms = min_u64(wait_ms, left_ns / NS_PER_MS + 1);
    }
    struct pollfd watched[] = {{link->fd, events},
                               {link->cancel_fd ? *link->cancel_fd : -1, POLLIN}};
    if (poll(watched, ARRAY_SIZE(watched), wait_ms > INT_MAX ? -1 : (int)wait_ms) == 0)
        return give_up(link, err);
    return 0;
}

int wire_send_bytes(struct wire_link *link, const void *bytes, size_t length, struct error *err)
{
    for (size_t done = 0; done < length;) {
        if (must_give_up(link))
            return give_up(link, err);
        ssize_t sent =
            send(link->fd, (const char *)bytes + done, length - done, MSG_NOSIGNAL | MSG_DONTWAIT);

        if (sent >= 0)
            done += (size_t)sent;
        else if (await(link, POLLOUT, err) < 0)
            return -1;
    }
    return 0;
}

int wire_send(struct wire_link *link, struct wire_buffer *buffer, struct error *err)
{
    size_t length = buffer->length;

    if (buffer->failed)
        return error_config(err, "the request is over the limit of %u bytes, or memory ran out",
                            FRAME_REQUEST_MAX_BYTES);
    buffer->length = 0;
    return wire_send_bytes(link, buffer->data, length, err);
}

int wire_receive(struct wire_link *link, void *storage, struct frame *frame, struct error *err)
{
    for (size_t done = 0;;) {
        ssize_t size = wire_parse(storage, done, FRAME_DATA_MAX_BYTES, frame, err);

        if (size < 0)
            return wire_blame(link, WIRE_PEER, -1);
        if ((size_t)size == done)
            return 0;
        if (must_give_up(link))
            return give_up(link, err);
        ssize_t got = recv(link->fd, (char *)storage + done, (size_t)size - done, MSG_DONTWAIT);
        if (got == 0)
            return wire_blame(link, WIRE_BROKEN,
                              error_host(err, "the connection to the guest closed early"));
        if (got > 0)
            done += (size_t)got;
        else if (await(link, POLLIN, err) < 0)
            return -1;
    }
}
