#include "host/relay/tally.h"

#include <string.h>
#include <sys/socket.h>

void relay_tally_report(struct relay_tally *tally, struct reactor *reactor,
                        struct fd_watch *channel, struct relay_counts counts)
{
    bool is_behind = memcmp(&counts, &tally->reported, sizeof(counts)) != 0 &&
                     send(channel->fd, &counts, sizeof(counts), MSG_DONTWAIT) < 0;

    if (!is_behind)
        tally->reported = counts;
    if (is_behind != tally->is_behind)
        reactor_change(reactor, channel, is_behind ? EPOLLIN | EPOLLOUT : EPOLLIN);
    tally->is_behind = is_behind;
}
