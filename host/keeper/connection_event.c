#include "host/keeper/connection_event.h"

#include "host/keeper/json.h"

#include <arpa/inet.h>

/* "ADDRESS:PORT" of one end of a TCP connection. NULL for any other socket. */
static json_t *describe_end(int fd, bool is_peer)
{
    typeof((struct forward_spec){0}.host) address = {0};
    socklen_t length = sizeof(address);
    char text[INET6_ADDRSTRLEN];

    if ((is_peer ? getpeername(fd, &address.any, &length)
                 : getsockname(fd, &address.any, &length)) < 0)
        return NULL;
    if (address.any.sa_family == AF_INET &&
        inet_ntop(AF_INET, &address.v4.sin_addr, text, sizeof(text)))
        return json_sprintf("%s:%u", text, ntohs(address.v4.sin_port));
    if (address.any.sa_family == AF_INET6 &&
        inet_ntop(AF_INET6, &address.v6.sin6_addr, text, sizeof(text)))
        return json_sprintf("[%s]:%u", text, ntohs(address.v6.sin6_port));
    return NULL;
}

void record_connection(struct event_record *record, const struct forward_spec *spec,
                       int accepted_fd, const char *failure)
{
    if (!record_is_wanted(record))
        return;

    json_t *host = describe_end(accepted_fd, false) ?: json_text(spec->host_text);
    json_t *guest =
        spec->guest_port ? json_sprintf("%u", spec->guest_port) : json_text(spec->guest_path);
    record_event(record, "connection",
                 json_pack("{ss so* so* so* ss*}", "direction", spec->guest_listens ? "out" : "in",
                           "host", host, "guest", guest, "peer", describe_end(accepted_fd, true),
                           "error", failure));
}
