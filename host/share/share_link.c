#include "host/share/share_link.h"

#include "host/share/requests.h"

#include <string.h>
#include <sys/socket.h>

/* These two return whether they got anywhere, or -1 if the connection is of no more use. */
static int send_output(struct share_link *link)
{
    if (link->output_start == link->output_end)
        return 0;

    ssize_t length = send(link->connection.fd, link->output + link->output_start,
                          link->output_end - link->output_start, MSG_NOSIGNAL);
    if (length < 0)
        return errno == EAGAIN ? 0 : -1;
    link->output_start += (size_t)length;
    if (link->output_start == link->output_end)
        link->output_start = link->output_end = 0;
    return 1;
}

static int serve_input(struct share_link *link)
{
    int progress = 0;

    while (link->output_end + SHARE_MESSAGE_BYTES <= sizeof(link->output)) {
        ssize_t length = requests_serve_one(link->share, link->input + link->input_start,
                                            link->input_end - link->input_start, link->output,
                                            &link->output_end);

        if (length <= 0)
            return length < 0 ? -1 : progress;
        link->input_start += (size_t)length;
        progress = 1;
    }
    return progress;
}

static bool receive_input(struct share_link *link)
{
    if (link->input_start > 0) {
        link->input_end -= link->input_start;
        memmove(link->input, link->input + link->input_start, link->input_end);
        link->input_start = 0;
    }

    ssize_t length = recv(link->connection.fd, link->input + link->input_end,
                          sizeof(link->input) - link->input_end, 0);
    if (length > 0)
        link->input_end += (size_t)length;
    return length > 0 || (length < 0 && errno == EAGAIN);
}

static void attend(struct fd_watch *watch)
{
    struct share_link *link = CONTAINER_OF(watch, struct share_link, connection);
    int served = 0, sent = link->is_congested || receive_input(link) ? 1 : -1;

    while (served >= 0 && sent > 0) {
        served = serve_input(link);
        sent = send_output(link);
    }
    if (served < 0 || sent < 0) {
        reactor_close(link->reactor, watch);
        return;
    }

    bool is_congested = link->output_end > 0;
    if (is_congested != link->is_congested)
        reactor_change(link->reactor, watch, is_congested ? EPOLLOUT : EPOLLIN);
    link->is_congested = is_congested;
}

static void accept_guest(struct fd_watch *watch)
{
    struct share_link *link = CONTAINER_OF(watch, struct share_link, listener);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0)
        return;
    reactor_close(link->reactor, &link->connection);
    link->is_congested = false;
    link->input_start = link->input_end = link->output_start = link->output_end = 0;
    reactor_watch(link->reactor, &link->connection, fd, EPOLLIN);
}

void share_link_init(struct share_link *link, struct reactor *reactor, struct served *share)
{
    link->reactor = reactor;
    link->share = share;
    link->listener = (struct fd_watch){-1, accept_guest};
    link->connection = (struct fd_watch){-1, attend};
}

void share_link_listen(struct share_link *link, int fd)
{
    reactor_close(link->reactor, &link->listener);
    reactor_watch(link->reactor, &link->listener, fd, EPOLLIN);
}
