#include "host/common/greeting.h"

#include <string.h>
#include <sys/socket.h>

int greeting_receive(struct greeting *greeting, int fd, struct error *err)
{
    if (!greeting->due)
        return 0;

    char *rest = greeting->line + greeting->length;
    ssize_t seen =
        recv(fd, rest, sizeof(greeting->line) - greeting->length, MSG_PEEK | MSG_DONTWAIT);
    if (seen < 0 && errno == EAGAIN)
        return 0;

    const char *end = seen > 0 ? memchr(rest, '\n', (size_t)seen) : NULL;
    ssize_t length = end ? end + 1 - rest : seen;
    if (length <= 0 || recv(fd, rest, (size_t)length, MSG_DONTWAIT) != length) {
        errno = ECONNRESET;
        return error_host(err, "the guest closed the connection");
    }
    greeting->length += (uint8_t)length;
    errno = EPROTO;
    if (memcmp(greeting->line, "OK ", min_u64(greeting->length, 3)) != 0 ||
        (!end && greeting->length == sizeof(greeting->line)))
        return error_host(err, "the monitor did not open the connection to the guest");
    greeting->due = !end;
    return 0;
}
