#include "host/lib/exchange.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND  127
#define EXIT_SIGNALLED  128
#define EXIT_MAX        255

void exchange_init(struct exchange *exchange, int fd)
{
    memset(exchange, 0, offsetof(struct exchange, incoming));
    exchange->fd = fd;
    exchange->credit = STDIN_WINDOW_BYTES;
}

bool exchange_flush(struct exchange *exchange)
{
    struct wire_buffer *outgoing = &exchange->outgoing;

    while (exchange->sent < outgoing->length) {
        ssize_t sent = send(exchange->fd, outgoing->data + exchange->sent,
                            outgoing->length - exchange->sent, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0 && errno == EAGAIN)
            return true;
        if (sent < 0) /* The command has ended or the guest has; reading tells which. */
            break;
        exchange->sent += (size_t)sent;
    }
    outgoing->length = exchange->sent = 0;
    return false;
}

/* Credit alone is not enough: a guest could give it and never read. */
static bool takes_input(const struct exchange *exchange)
{
    return exchange->credit > 0 && exchange->outgoing.length == 0;
}

size_t exchange_write(struct exchange *exchange, const void *data, size_t length)
{
    size_t taken = 0;

    if (exchange->exited)
        return length;
    exchange_flush(exchange);
    while (taken < length && takes_input(exchange)) {
        size_t part = min_u64(min_u64(length - taken, exchange->credit), FRAME_DATA_MAX_BYTES);

        wire_begin(&exchange->outgoing, FRAME_STDIN);
        wire_add_bytes(&exchange->outgoing, (const char *)data + taken, part);
        exchange->credit -= part;
        taken += part;
        exchange_flush(exchange);
    }
    exchange->writer_waits = taken < length;
    return taken;
}

void exchange_finish(struct exchange *exchange, int code, int signal_number, const char *message)
{
    exchange->exited = true;
    exchange->output_length = 0;
    exchange->status.code = code;
    exchange->status.signal = signal_number;
    text_sanitize(exchange->status.message, sizeof(exchange->status.message), message,
                  strlen(message));
}

int exchange_take_error(const struct frame *frame, const char *purpose, struct error *err)
{
    const char *message = frame_text(frame, "message") ?: "the guest refused the request";

    if (strstr(message, UNKNOWN_REQUEST_TEXT))
        return error_guest(err,
                           "the guest comes from a snapshot of an earlier release, which cannot "
                           "%s; start a fresh guest, and make the snapshot again",
                           purpose);
    if (frame_text(frame, "not_found"))
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND, "%s", message);
    return error_guest(err, "%s", message);
}

static int take_refusal(struct exchange *exchange, const struct frame *frame, struct error *err)
{
    uint64_t code = frame_number(frame, "status", 0);

    if (code != EXIT_CANNOT_RUN && code != EXIT_NOT_FOUND)
        return exchange_take_error(frame,
                                   exchange->watches ? "keep track of detached commands"
                                                     : "limit a command or run a built-in one",
                                   err);
    exchange_finish(exchange, (int)code, 0,
                    frame_text(frame, "message") ?: "the guest refused the command");
    return 0;
}

static int take_exit(struct exchange *exchange, const struct frame *frame, struct error *err)
{
    uint64_t code = frame_number(frame, "status", UINT64_MAX);
    uint64_t signal_number = frame_number(frame, "signal", 0);
    const char *victim = frame_text(frame, "out_of_memory");
    char message[THIMBLE_MESSAGE_BYTES] = "";

    if (code > EXIT_MAX || signal_number > EXIT_MAX ||
        (signal_number && code != EXIT_SIGNALLED + signal_number))
        return error_guest(err, "the guest sent an impossible exit status");
    if (victim && frame_text(frame, "at_limit"))
        snprintf(message, sizeof(message),
                 "the command reached its memory limit, so the guest killed %.*s; give `exec` a "
                 "larger --memory",
                 PROGRAM_NAME_BYTES, victim);
    else if (victim)
        snprintf(message, sizeof(message),
                 "the guest ran out of memory and killed %.*s; give it more with --memory",
                 PROGRAM_NAME_BYTES, victim);
    exchange->out_of_memory = victim != NULL;
    exchange_finish(exchange, (int)code, (int)signal_number, message);
    return 0;
}

static void take_start(struct exchange *exchange, const struct frame *frame)
{
    const char *name = NULL;

    while (exchange->earlier_victim_count < PROTOCOL_VICTIMS_MAX &&
           (name = frame_next(frame, "earlier_out_of_memory", name)))
        text_sanitize(exchange->earlier_victims[exchange->earlier_victim_count++],
                      PROGRAM_NAME_BYTES, name, strlen(name));
    exchange->started = true;
    exchange->id = frame_number(frame, "id", 0);
    if (exchange->detached)
        exchange_finish(exchange, 0, 0, "");
}

static int take_credit(struct exchange *exchange, const struct frame *frame, struct error *err)
{
    uint64_t bytes = frame_number(frame, "bytes", UINT64_MAX);

    if (bytes > STDIN_WINDOW_BYTES - exchange->credit)
        return error_guest(err, "the guest acknowledged input that was never sent");
    exchange->credit += bytes;
    return 0;
}

static int take_frame(struct exchange *exchange, const struct frame *frame, struct error *err)
{
    if (frame->type == FRAME_ERROR)
        return take_refusal(exchange, frame, err);
    if (frame->type == FRAME_OK && !exchange->started) {
        take_start(exchange, frame);
        return 0;
    }
    switch (exchange->started ? frame->type : FRAME_OK) {
    case FRAME_STDOUT:
    case FRAME_STDERR:
        exchange->output = frame->payload;
        exchange->output_length = frame->length;
        exchange->output_event =
            frame->type == FRAME_STDOUT ? THIMBLE_EVENT_STDOUT : THIMBLE_EVENT_STDERR;
        return 0;
    case FRAME_CREDIT:
        return take_credit(exchange, frame, err);
    case FRAME_DROPPED:
        exchange->dropped_bytes += frame_number(frame, "bytes", 0);
        return 0;
    case FRAME_EXIT:
        return take_exit(exchange, frame, err);
    default:
        return error_guest(err, "the guest sent a frame of type %u out of turn", frame->type);
    }
}

/* Takes one frame from what was received. Returns 1, 0 if more is needed, or -1. */
static int take_received(struct exchange *exchange, struct error *err)
{
    const char *bytes = exchange->incoming + exchange->parsed;
    size_t available = exchange->received - exchange->parsed;
    struct frame frame;
    struct error cause;

    ssize_t size = wire_parse(bytes, available, FRAME_DATA_MAX_BYTES, &frame, &cause);
    if (size < 0)
        return error_guest(err, "the guest broke the protocol: %s", cause.message);
    if ((size_t)size > available)
        return 0;
    exchange->parsed += (size_t)size;
    return take_frame(exchange, &frame, err) < 0 ? -1 : 1;
}

/* What is left is less than a frame, so there is room for more. */
static int receive(struct exchange *exchange, struct error *err)
{
    if (greeting_receive(&exchange->greeting, exchange->fd, err) < 0) {
        exchange->broken = errno == ECONNRESET;
        return error_blame_guest(err);
    }
    if (exchange->greeting.due)
        return 0;
    if (exchange->parsed > 0) {
        exchange->received -= exchange->parsed;
        memmove(exchange->incoming, exchange->incoming + exchange->parsed, exchange->received);
        exchange->parsed = 0;
    }

    ssize_t length = recv(exchange->fd, exchange->incoming + exchange->received,
                          sizeof(exchange->incoming) - exchange->received, MSG_DONTWAIT);
    if (length > 0) {
        exchange->received += (size_t)length;
    } else if (length == 0 || errno != EAGAIN) {
        exchange->broken = true;
        return error_guest(err, "the guest closed the connection before the command ended");
    }
    return 0;
}

int exchange_step(struct exchange *exchange, void *buffer, size_t size, size_t *length,
                  struct error *err)
{
    /* One read a call, so that a flood of empty frames cannot keep the caller here. */
    bool may_receive = true;

    exchange_flush(exchange);
    while (!exchange->exited) {
        if (exchange->writer_waits && takes_input(exchange)) {
            exchange->writer_waits = false;
            return THIMBLE_EVENT_WRITABLE;
        }
        if (exchange->output_length > 0) {
            *length = min_u64(size, exchange->output_length);
            memcpy(buffer, exchange->output, *length);
            exchange->output += *length;
            exchange->output_length -= *length;
            return (int)exchange->output_event;
        }

        int taken = take_received(exchange, err);
        if (taken == 0 && !may_receive)
            return THIMBLE_EVENT_NONE;
        if (taken < 0 || (taken == 0 && receive(exchange, err) < 0))
            return -1;
        may_receive &= taken > 0;
    }
    return THIMBLE_EVENT_EXIT;
}
