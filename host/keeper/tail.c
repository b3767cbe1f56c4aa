#include "host/keeper/tail.h"

#include "host/common/public_error.h"

#include <fcntl.h>
#include <string.h>

#define READ_BYTES (TAIL_BYTES / 2)
/* More than a pipe holds, and a limit for a program that is still writing. */
#define DRAIN_READS_MAX 32

int open_output_pipe(struct reactor *reactor, struct fd_watch *watch, struct error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_host(err, "cannot make a pipe: %m");

    AUTO_CLOSE int write_fd = ends[1];
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    if (reactor_watch(reactor, watch, ends[0], EPOLLIN) < 0)
        return error_host(err, "cannot watch a pipe: %m");
    return take_fd(&write_fd);
}

void tail_close(struct tail *tail)
{
    reactor_close(tail->reactor, &tail->pipe);
}

/* Returns whether there may be more. */
static bool read_once(struct tail *tail)
{
    if (tail->length > TAIL_BYTES - READ_BYTES) {
        memmove(tail->text, tail->text + tail->length - READ_BYTES, READ_BYTES);
        tail->length = READ_BYTES;
    }

    ssize_t length = read(tail->pipe.fd, tail->text + tail->length, READ_BYTES);
    if (length == 0 || (length < 0 && errno != EAGAIN))
        tail_close(tail);
    if (length <= 0)
        return false;
    tail->length += (size_t)length;
    if (tail->grew)
        tail->grew(tail, (size_t)length);
    return true;
}

static void attend(struct fd_watch *watch)
{
    read_once(CONTAINER_OF(watch, struct tail, pipe));
}

void tail_init(struct tail *tail, struct reactor *reactor, void (*grew)(struct tail *, size_t))
{
    tail->reactor = reactor;
    tail->grew = grew;
    tail->pipe = (struct fd_watch){-1, attend};
}

int tail_open(struct tail *tail, struct error *err)
{
    tail->length = 0;
    return open_output_pipe(tail->reactor, &tail->pipe, err);
}

void tail_drain(struct tail *tail)
{
    for (int i = 0; i < DRAIN_READS_MAX && tail->pipe.fd >= 0 && read_once(tail); i++)
        ;
}

static bool holds(const char *text, size_t length, const char *part)
{
    return memmem(text, length, part, strlen(part)) != NULL;
}

bool tail_find_line(const struct tail *tail, const char *wanted, const char *unwanted, char *line,
                    size_t size)
{
    line[0] = '\0';
    for (size_t end = tail->length; end > 0;) {
        size_t start = end;

        while (start > 0 && tail->text[start - 1] != '\n' && tail->text[start - 1] != '\r')
            start--;
        const char *text = tail->text + start;
        if (start < end && (!wanted || holds(text, end - start, wanted)) &&
            !(unwanted && holds(text, end - start, unwanted))) {
            text_sanitize(line, size, text, end - start);
            return true;
        }
        end = start - (start > 0);
    }
    return false;
}
