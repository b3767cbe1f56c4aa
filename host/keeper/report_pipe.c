#include "host/keeper/report_pipe.h"

#include "host/common/deadline.h"

#include <fcntl.h>
#include <string.h>

#define REST_MS 20

/* Returns false once nothing more can come. */
static bool read_frames(struct report_pipe *pipe, int fd)
{
    ssize_t size = read(fd, pipe->bytes + pipe->length, sizeof(pipe->bytes) - pipe->length);
    size_t start = 0;
    struct error ignored;
    struct frame frame;

    if (size <= 0)
        return size < 0;
    pipe->length += (size_t)size;
    while ((size = wire_parse(pipe->bytes + start, pipe->length - start, REPORT_PIPE_BYTES / 2,
                              &frame, &ignored)) > 0 &&
           (size_t)size <= pipe->length - start) {
        pipe->take(pipe, &frame);
        start += (size_t)size;
    }
    pipe->length -= start;
    memmove(pipe->bytes, pipe->bytes + start, pipe->length);
    return size > 0;
}

static void take_news(struct fd_watch *watch)
{
    struct report_pipe *pipe = CONTAINER_OF(watch, struct report_pipe, watch);

    pipe->resting_fd = reactor_release(pipe->reactor, watch);
    if (read_frames(pipe, pipe->resting_fd))
        reactor_set_timer(pipe->reactor, &pipe->rest, deadline_after(REST_MS));
    else
        close_fd(&pipe->resting_fd);
}

static void end_rest(struct timer *timer)
{
    struct report_pipe *pipe = CONTAINER_OF(timer, struct report_pipe, rest);

    reactor_watch(pipe->reactor, &pipe->watch, take_fd(&pipe->resting_fd), EPOLLIN);
}

void report_pipe_init(struct report_pipe *pipe, struct reactor *reactor,
                      void (*take)(struct report_pipe *pipe, const struct frame *frame))
{
    pipe->reactor = reactor;
    pipe->take = take;
    pipe->watch = (struct fd_watch){-1, take_news};
    pipe->rest.expired = end_rest;
    pipe->resting_fd = -1;
}

int report_pipe_open(struct report_pipe *pipe)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    if (reactor_watch(pipe->reactor, &pipe->watch, ends[0], EPOLLIN) < 0)
        close_fd(&ends[1]);
    return ends[1];
}

void report_pipe_attend(struct report_pipe *pipe)
{
    int fd = pipe->watch.fd >= 0 ? pipe->watch.fd : pipe->resting_fd;

    /* Twice, since the first may have had to complete a frame. */
    if (fd >= 0 && read_frames(pipe, fd))
        read_frames(pipe, fd);
}
