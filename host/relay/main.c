/*
 * thimble-relay carries the bytes of a guest's forwards. Its keeper starts it, and gives it both
 * ends of each connection, so that it need not make or find any socket itself.
 */
#include "host/common/keeper_protocol.h"
#include "host/relay/relay_jail.h"
#include "host/relay/splice.h"
#include "host/relay/tally.h"
#include "jail/helper_jail.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

struct relay_program {
    struct reactor reactor;
    struct fd_watch channel;
    struct splices splices;
    struct relay_tally tally;
};

static void take_connection(struct fd_watch *watch)
{
    struct relay_program *relay = CONTAINER_OF(watch, struct relay_program, channel);
    struct control_message message;
    int received = control_receive(watch->fd, &message, MSG_DONTWAIT);

    if (received == 0)
        _exit(EXIT_SUCCESS);
    if (received > 0)
        splice_start(&relay->splices, message.fds[0], message.fds[1],
                     frame_text(&message.frame, "answer_due") != NULL);
    else if (errno != EAGAIN)
        relay->splices.counts.finished++;
}

int main(void)
{
    struct relay_program relay = {.channel.ready = take_connection, .splices = {&relay.reactor}};
    struct jail_outcome outcome;
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    if (reactor_open(&relay.reactor, &err) < 0 ||
        reactor_watch(&relay.reactor, &relay.channel, RELAY_FD_CHANNEL, EPOLLIN) < 0) {
        fputs("thimble-relay is for a guest's keeper to run\n", stderr);
        return EXIT_FAILURE;
    }
    /* A layer that this host lacks is one that the monitor lacked first, and warned of or refused.
     */
    if (jail_enter_alone(&relay_jail, &(struct jail_site){0}, &outcome, &err) < 0) {
        fprintf(stderr, "thimble-relay: %s\n", err.message);
        return EXIT_FAILURE;
    }
    for (;;) {
        reactor_turn(&relay.reactor, NEVER_NS);
        relay_tally_report(&relay.tally, &relay.reactor, &relay.channel, relay.splices.counts);
    }
}
