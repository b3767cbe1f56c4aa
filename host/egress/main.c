/*
 * thimble-egress is a guest's way out when it has no network interface: it judges each connection,
 * resolves its name, and connects. Its keeper starts it; see egress_helper.h. It outlasts a sleep.
 */
#include "base/io.h"
#include "host/common/keeper_protocol.h"
#include "host/egress/egress_helper.h"
#include "host/egress/passage.h"
#include "host/relay/tally.h"
#include "jail/helper_jail.h"

#include <signal.h>
#include <stdio.h>

struct egress_program {
    struct gateway gateway;
    struct fd_watch channel;
    struct relay_tally tally;
    char *storage; /* The secrets and the proxies point into it for good. */
};

/* The caller gets its answer only once the connections are closed. */
static void replace_rules(struct gateway *gateway, const struct control_message *message)
{
    AUTO_FREE char *storage = NULL;
    struct frame rules;
    struct error err;

    if (frame_from_file(message->fds[1], CONTROL_SETTINGS, &rules, &storage, &err) < 0 ||
        judge_load(&gateway->judge, &rules, &err) < 0)
        _exit(EXIT_FAILURE);
    passages_judge_again(gateway);

    struct wire_buffer answer = {0};
    wire_begin(&answer, FRAME_OK);
    wire_add_bytes(&answer, message->frame.payload, message->frame.length);
    control_send(message->fds[0], &answer, NULL, 0, MSG_DONTWAIT);
}

static void take_message(struct fd_watch *watch)
{
    struct gateway *gateway = &CONTAINER_OF(watch, struct egress_program, channel)->gateway;
    struct control_message message;
    int received = control_receive(watch->fd, &message, MSG_DONTWAIT);

    if (received == 0)
        _exit(EXIT_SUCCESS);
    if (received < 0) {
        gateway->finished_count += errno != EAGAIN;
        return;
    }
    if ((int)message.frame.type == CONTROL_RELAY)
        passage_start(gateway, take_fd(&message.fds[0]));
    else
        replace_rules(gateway, &message);
    control_close_fds(&message);
}

static void on_answered(struct lookups *lookups)
{
    passages_wake(CONTAINER_OF(lookups, struct gateway, lookups));
}

static int configure(struct egress_program *program, struct error *err)
{
    struct gateway *gateway = &program->gateway;
    struct frame settings;

    if (frame_from_file(EGRESS_FD_SETTINGS, CONTROL_SETTINGS, &settings, &program->storage, err) <
        0)
        return error_prefix(err, "thimble-egress is for a guest's keeper to run");
    close(EGRESS_FD_SETTINGS);
    for (const char *text = NULL;
         gateway->secret_count < SECRETS_MAX && (text = frame_next(&settings, "secret", text));) {
        if (secret_parse(text, &gateway->secrets[gateway->secret_count++], err) < 0)
            return -1;
    }
    gateway->reports_fd = EGRESS_FD_REPORTS;
    gateway->keys = (struct tls_keys){frame_text(&settings, "seed"), fdopen(EGRESS_FD_ROOTS, "r"),
                                      frame_text(&settings, "own_roots") != NULL};
    if (!gateway->keys.roots)
        return error_memory(err);
    if (judge_load(&gateway->judge, &settings, err) < 0 ||
        proxies_read(&gateway->proxies, &settings, err) < 0)
        return -1;
    return host_addresses_gather(&gateway->judge.own, err);
}

/* A layer that this host lacks is one that the monitor lacks too, and warns of or refuses. */
static int start(struct egress_program *program, struct error *err)
{
    struct gateway *gateway = &program->gateway;
    struct jail_outcome outcome;

    signal(SIGPIPE, SIG_IGN);
    program->channel.ready = take_message;
    gateway->lookups.answered = on_answered;
    if (reactor_open(&gateway->reactor, err) < 0 ||
        lookups_start(&gateway->lookups, &gateway->reactor, err) < 0 || configure(program, err) < 0)
        return -1;
    if (reactor_watch(&gateway->reactor, &program->channel, EGRESS_FD_CHANNEL, EPOLLIN) < 0)
        return error_host(err, "cannot watch the keeper: %m");
    tls_prepare();
    return jail_enter_alone(&egress_jail, &(struct jail_site){0}, &outcome, err);
}

int main(void)
{
    static struct egress_program program; /* Large, and mostly untouched. */
    struct wire_buffer last = {0};
    struct error err;

    if (start(&program, &err) < 0) {
        wire_begin(&last, FRAME_ERROR);
        wire_add_text(&last, "message", err.message);
        write_full(EGRESS_FD_REPORTS, last.data, last.length);
        wire_buffer_free(&last);
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    for (;;) {
        reactor_turn(&program.gateway.reactor, NEVER_NS);
        relay_tally_report(&program.tally, &program.gateway.reactor, &program.channel,
                           (struct relay_counts){program.gateway.finished_count});
    }
}
