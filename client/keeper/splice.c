#include "client/keeper/splice.h"

#include "client/common/greeting.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>

#define BUFFER_BYTES (32 * KIB)

/* One socket, and the bytes read from it that the other has yet to take. */
struct side {
    struct watch watch;
    struct splice *splice;
    bool ended;  /* It has no more to read. */
    bool passed; /* The other side has been told so. */
    size_t start, end;
    char *bytes;
};

struct splice {
    struct side host, guest;
    bool greeting_due, answer_due;
    char buffers[2][BUFFER_BYTES];
};

static void finish(struct keeper *keeper, struct splice *splice)
{
    close_fd(&splice->host.watch.fd);
    close_fd(&splice->guest.watch.fd);
    free(splice);
    keeper->splice_count--;
    keeper->idle_since_ns = monotonic_ns();
}

/* Drops the greeting and the answer as they come. Returns false if the guest refused. */
static bool take_answer(struct splice *splice)
{
    struct side *guest = &splice->guest;
    struct frame frame = {.type = FRAME_OK};
    struct error ignored;

    while (splice->answer_due) {
        const char *bytes = guest->bytes + guest->start;
        size_t available = guest->end - guest->start;
        ssize_t size = splice->greeting_due
                           ? greeting_parse(bytes, available, &ignored)
                           : wire_parse(bytes, available, BUFFER_BYTES / 2, &frame, &ignored);

        if (size < 0 || frame.type != FRAME_OK)
            return false;
        if (size == 0 || (size_t)size > available)
            return !guest->ended;
        guest->start += (size_t)size;
        splice->answer_due = splice->greeting_due;
        splice->greeting_due = false;
    }
    return true;
}

static bool wants_to_read(const struct side *side)
{
    return !side->ended && side->end < BUFFER_BYTES;
}

static bool may_send(const struct side *side)
{
    return side == &side->splice->host || !side->splice->answer_due;
}

/* A reset counts as an end: what came before it is still delivered. */
static void fill(struct side *side)
{
    if (!wants_to_read(side))
        return;

    ssize_t length = recv(side->watch.fd, side->bytes + side->end, BUFFER_BYTES - side->end, 0);
    if (length > 0)
        side->end += (size_t)length;
    else if (length == 0 || errno != EAGAIN)
        side->ended = true;
}

static void drain(struct side *from, const struct side *to)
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
static bool arm(struct keeper *keeper, struct side *side, const struct side *other)
{
    uint32_t events = (wants_to_read(side) ? EPOLLIN : 0) |
                      (may_send(other) && other->start < other->end ? EPOLLOUT : 0);

    return events == 0 ||
           keeper_watch(keeper, EPOLL_CTL_MOD, &side->watch, events | EPOLLONESHOT) == 0;
}

static void pump(struct keeper *keeper, struct watch *watch)
{
    struct side *side = CONTAINER_OF(watch, struct side, watch);
    struct splice *splice = side->splice;

    fill(side);
    if (!take_answer(splice)) {
        finish(keeper, splice);
        return;
    }
    drain(&splice->host, &splice->guest);
    drain(&splice->guest, &splice->host);
    if ((splice->host.passed && splice->guest.passed) ||
        !arm(keeper, &splice->host, &splice->guest) || !arm(keeper, &splice->guest, &splice->host))
        finish(keeper, splice);
}

void splice_start(struct keeper *keeper, int host_fd, int guest_fd, bool answer_due)
{
    struct splice *splice = malloc(sizeof(*splice));

    if (!splice) {
        close_fd(&host_fd);
        close_fd(&guest_fd);
        return;
    }
    splice->host = (struct side){{host_fd, pump}, splice, .bytes = splice->buffers[0]};
    splice->guest = (struct side){{guest_fd, pump}, splice, .bytes = splice->buffers[1]};
    splice->greeting_due = splice->answer_due = answer_due;
    keeper->splice_count++;

    /* The two ends have already decided when to send. A Unix socket refuses this, harmlessly. */
    setsockopt(host_fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (keeper_watch(keeper, EPOLL_CTL_ADD, &splice->host.watch, EPOLLIN | EPOLLONESHOT) < 0 ||
        keeper_watch(keeper, EPOLL_CTL_ADD, &splice->guest.watch, EPOLLIN | EPOLLONESHOT) < 0)
        finish(keeper, splice);
}
