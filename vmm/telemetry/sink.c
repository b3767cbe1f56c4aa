#include "vmm/telemetry/sink.h"

#include "base/units.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define OPEN_FLAGS (O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* The descriptor that a path such as /dev/fd/3 stands for, or -1. */
static int named_descriptor(const char *path)
{
    static const char *const directories[] = {"/dev/fd/", "/proc/self/fd/"};
    struct error err;
    uint64_t fd;

    for (size_t i = 0; i < ARRAY_SIZE(directories); i++) {
        size_t length = strlen(directories[i]);

        if (strncmp(path, directories[i], length) == 0 &&
            parse_number(path + length, 0, INT_MAX, &fd, &err) == 0)
            return (int)fd;
    }
    if (strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    return strcmp(path, "/dev/stderr") == 0 ? STDERR_FILENO : -1;
}

/* Second best, as others who hold the descriptor will find it non-blocking too. */
static int share_descriptor(int shared)
{
    AUTO_CLOSE int fd = fcntl(shared, F_DUPFD_CLOEXEC, 0);

    if (fd < 0 || fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) < 0)
        return -1;
    return take_fd(&fd);
}

int sink_open_path(const char *path, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | OPEN_FLAGS, 0600);
    struct stat info;

    /* A socket cannot be opened again, nor can another user's pipe, nor anything without /proc. */
    if (fd < 0 && named_descriptor(path) >= 0)
        fd = share_descriptor(named_descriptor(path));
    /* A FIFO with no reader yet: be one, so that the lines wait in it. */
    else if (fd < 0 && errno == ENXIO && stat(path, &info) == 0 && S_ISFIFO(info.st_mode))
        fd = open(path, O_RDWR | OPEN_FLAGS);
    if (fd < 0)
        return error_config(err, "cannot open %.500s: %m; name a file or FIFO that you can write",
                            path);
    return fd;
}

static bool send_rest(struct sink *sink)
{
    while (sink->sent < sink->length) {
        ssize_t sent = write(sink->fd, sink->line + sink->sent, sink->length - sink->sent);

        if (sent <= 0)
            return false;
        sink->sent += (size_t)sent;
    }
    return true;
}

bool sink_offer(struct sink *sink, const json_t *line)
{
    ssize_t length = send_rest(sink) ? arena_format(line, sink->line, sizeof(sink->line) - 1) : -1;

    if (length < 0)
        return false;
    sink->line[length] = '\n';
    sink->length = (size_t)length + 1;
    sink->sent = 0;
    if (!send_rest(sink) && sink->sent == 0)
        sink->length = 0;
    return sink->length > 0;
}

bool sink_write(struct sink *sink, const json_t *line)
{
    bool taken = sink_offer(sink, line);

    sink->lost_lines += !taken;
    return taken;
}
