#include "host/relay/splice.h"

#include "host/common/greeting.h"

#include <sys/socket.h>

#define BUFFER_BYTES (32 * KIB)

/* One socket, and the bytes read from it that the other has yet to take. */
struct splice_side {
    struct fd_watch watch;
    struct splice *splice;
    bool ended;  /* It has no more to read. */
    bool passed; /* The other side has been told so. */
    size_t start, end;
    char *bytes;
};

struct splice {
    struct splice_side host, guest;
    struct splices *splices;
    struct greeting greeting;
    bool answer_due;
    bool is_counted; /* As left by the host. */
    char buffers[2][BUFFER_BYTES];
};

static void finish(struct splice *splice)
{
    struct splices *splices = splice->splices;

    reactor_close(splices->reactor, &splice->host.watch);
    reactor_close(splices->reactor, &splice->guest.watch);
    splices->counts.finished++;
    splices->counts.left_by_host -= splice->is_counted;
    free(splice);
}

/* Drops init's answer once it has come. Returns false if the guest refused. */
static bool take_answer(struct splice *splice)
{
    struct splice_side *guest = &splice->guest;
    struct error ignored;
    struct frame frame;

    if (!splice->answer_due)
        return true;

    ssize_t size = wire_parse(guest->bytes, guest->end, BUFFER_BYTES / 2, &frame, &ignored);
    if (size >= 0 && (size_t)size > guest->end)
        return !guest->ended;
    guest->start = (size_t)size;
    splice->answer_due = false;
    return size >= 0 && frame.type == FRAME_OK;
}

static bool wants_to_read(const struct splice_side *side)
{
    return !side->ended && side->end < BUFFER_BYTES;
}

static bool may_send(const struct splice_side *side)
{
    return side == &side->splice->host || !side->splice->answer_due;
}

/* A reset counts as an end: what came before it is still delivered. */
static void fill(struct splice_side *side)
{
    struct greeting *greeting = &side->splice->greeting;
    bool is_guest = side == &side->splice->guest;
    struct error ignored;

    if (is_guest && greeting_receive(greeting, side->watch.fd, &ignored) < 0)
        side->ended = true;
    if (!wants_to_read(side) || (is_guest && greeting->due))
        return;

    ssize_t length = recv(side->watch.fd, side->bytes + side->end, BUFFER_BYTES - side->end, 0);
    if (length > 0)
        side->end += (size_t)length;
    else if (length == 0 || errno != EAGAIN)
        side->ended = true;
}

static void drain(struct splice_side *from, const struct splice_side *to)
{
    if (!may_send(from) || from->passed)
        return;
    if (from->start < from->end) {
        ssize_t sent = send(to->watch.fd, from->bytes + from->start, from->end - from->start, 0);

        if (sent < 0 && errno == EAGAIN)
            return;
        from->ended |= sent < 0; /* Nobody is left to take it. */
        from->start = sent < 0 ? from->end : from->start + (size_t)sent;
    }
    if (from->start < from->end)
        return;
    from->start = from->end = 0;
    if (from->ended)
        shutdown(to->watch.fd, SHUT_WR);
    from->passed = from->ended;
}

/* One-shot, since a hang-up is reported whatever is asked for, and would spin a waiting side. */
static bool arm(struct splice_side *side, const struct splice_side *other)
{
    uint32_t events = (wants_to_read(side) ? EPOLLIN : 0) |
                      (may_send(other) && other->start < other->end ? EPOLLOUT : 0);

    return events == 0 ||
           reactor_change(side->splice->splices->reactor, &side->watch, events | EPOLLONESHOT) == 0;
}

static void pump(struct fd_watch *watch)
{
    struct splice_side *side = CONTAINER_OF(watch, struct splice_side, watch);
    struct splice *splice = side->splice;

    fill(side);
    if (!take_answer(splice)) {
        finish(splice);
        return;
    }
    drain(&splice->host, &splice->guest);
    drain(&splice->guest, &splice->host);
    splice->splices->counts.left_by_host += splice->host.ended && !splice->is_counted;
    splice->is_counted = splice->host.ended;
    if ((splice->host.passed && splice->guest.passed) || !arm(&splice->host, &splice->guest) ||
        !arm(&splice->guest, &splice->host))
        finish(splice);
}

void splice_start(struct splices *splices, int host_fd, int guest_fd, bool answer_due)
{
    struct splice *splice = malloc(sizeof(*splice));

    if (!splice) {
        close_fd(&host_fd);
        close_fd(&guest_fd);
        splices->counts.finished++;
        return;
    }
    splice->host = (struct splice_side){{-1, pump}, splice, .bytes = splice->buffers[0]};
    splice->guest = (struct splice_side){{-1, pump}, splice, .bytes = splice->buffers[1]};
    splice->splices = splices;
    splice->greeting = (struct greeting){answer_due};
    splice->answer_due = answer_due;
    splice->is_counted = false;

    uint32_t events = EPOLLIN | EPOLLONESHOT;
    int host_result = reactor_watch(splices->reactor, &splice->host.watch, host_fd, events);
    if (reactor_watch(splices->reactor, &splice->guest.watch, guest_fd, events) < 0 ||
        host_result < 0)
        finish(splice);
}
