#include "host/keeper/guest_reports.h"

#include "host/keeper/monitor_process.h"

#include <string.h>
#include <sys/socket.h>

static void take_report(struct report_connection *connection, const struct frame *report)
{
    struct guest_reports *reports = connection->reports;
    const struct report_bytes *received = &connection->received;
    struct frame_header ok = wire_header(FRAME_OK, 0);

    if (received->length != reports->last.length ||
        memcmp(received->bytes, reports->last.bytes, received->length) != 0)
        activity_take_report(reports->activity, report);
    reports->last = *received;
    send(connection->socket.fd, &ok, sizeof(ok), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void read_report(struct fd_watch *watch)
{
    struct report_connection *connection = CONTAINER_OF(watch, struct report_connection, socket);
    struct report_bytes *received = &connection->received;
    struct error ignored;
    struct frame report;

    ssize_t got = read(watch->fd, received->bytes + received->length,
                       sizeof(received->bytes) - received->length);
    if (got < 0 && errno == EAGAIN)
        return;
    if (got > 0) {
        received->length += (size_t)got;

        ssize_t size = wire_parse(received->bytes, received->length, DETACHED_REPORT_MAX_BYTES,
                                  &report, &ignored);
        if (size > (ssize_t)received->length)
            return;
        if (size == (ssize_t)received->length)
            take_report(connection, &report);
    }
    reactor_close(connection->reports->reactor, watch);
}

void guest_reports_add(struct guest_reports *reports, int fd)
{
    struct report_connection *connection =
        &reports->connections[reports->accepted_count++ % REPORT_CONNECTIONS_MAX];

    reactor_close(reports->reactor, &connection->socket);
    connection->received.length = 0;
    reactor_watch(reports->reactor, &connection->socket, fd, EPOLLIN);
}

static void accept_report(struct fd_watch *listener)
{
    struct guest_reports *reports = CONTAINER_OF(listener, struct guest_reports, listener);
    int fd = reactor_accept(reports->reactor, listener->fd);

    if (fd >= 0)
        guest_reports_add(reports, fd);
}

void guest_reports_init(struct guest_reports *reports, struct reactor *reactor,
                        struct activity *activity)
{
    *reports = (struct guest_reports){reactor, activity, {-1, accept_report}};
    for (size_t i = 0; i < REPORT_CONNECTIONS_MAX; i++)
        reports->connections[i] = (struct report_connection){reports, {-1, read_report}};
}

int guest_reports_listen(struct guest_reports *reports, struct error *err)
{
    if (!record_is_wanted(reports->activity->record))
        return 0;
    reactor_close(reports->reactor, &reports->listener);

    int fd = monitor_listen(DETACHED_REPORT_PORT, err);
    if (fd >= 0 && reactor_watch(reports->reactor, &reports->listener, fd, EPOLLIN) < 0)
        return error_host(err, "cannot watch for the guest's reports: %m");
    return fd < 0 ? -1 : 0;
}
