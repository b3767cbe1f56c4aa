/* The two ends of a migration. Each hands its stream to a keeper, and waits for the outcome. */
#include "host/common/deadline.h"
#include "host/lib/cancel.h"
#include "host/lib/describe.h"
#include "host/lib/guest_config.h"
#include "host/lib/guest_start.h"
#include "host/lib/revival.h"

#include <fcntl.h>

struct migration_figures {
    uint64_t rounds, sent_bytes, slow_percent, pause_ns;
};

static int prepare_stream(const int fds[2], struct error *err)
{
    for (size_t i = 0; i < 2; i++) {
        int flags = fcntl(fds[i], F_GETFL);

        if (flags < 0 || fcntl(fds[i], F_SETFL, flags | O_NONBLOCK) < 0)
            return error_config(err, "cannot use descriptor %d for a migration: %m", fds[i]);
    }
    return 0;
}

static int send_descriptors(int socket_fd, const int *fds, size_t count)
{
    struct wire_buffer message = {0};

    wire_begin(&message, FRAME_OK);
    return control_send(socket_fd, &message, fds, count, 0);
}

/* Returns the socket on which the request is answered. */
static int request_migration(const thimble_guest *guest, const int stream_fds[2], int progress_fd,
                             struct error *err)
{
    struct wire_buffer request = {0};
    int pair[2];

    if (prepare_stream(stream_fds, err) < 0 || revival_supply_secrets(guest, err) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");

    AUTO_CLOSE int fd = pair[0];
    AUTO_CLOSE int keepers_fd = pair[1];
    if (send_descriptors(fd, stream_fds, 2) < 0 ||
        (progress_fd >= 0 && send_descriptors(fd, &progress_fd, 1) < 0))
        return error_host(err, "cannot pass on the stream: %m");
    control_begin(&request, CONTROL_MIGRATE);
    if (control_send(guest->fd, &request, &keepers_fd, 1, 0) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        return error_host(err, "cannot reach guest %s: %m", guest->name);
    return take_fd(&fd);
}

static void add_figures(struct migration_figures *figures, const struct frame *frame)
{
    figures->rounds = frame_number(frame, "rounds", figures->rounds);
    figures->sent_bytes = frame_number(frame, "sent_bytes", figures->sent_bytes);
    figures->slow_percent = frame_number(frame, "slow_percent", figures->slow_percent);
    figures->pause_ns = max_u64(figures->pause_ns, frame_number(frame, "pause_ns", 0));
}

/* A cancellation only asks the keeper to give up: the caller must still learn where the guest is.
 */
static int await_outcome(const thimble_guest *guest, int fd, struct migration_figures *figures,
                         struct error *err)
{
    struct control_message message;

    for (bool is_cancelled = false;;) {
        if (!is_cancelled && (is_cancelled = cancel_await(fd, NEVER_NS, err) < 0))
            shutdown(fd, SHUT_WR);
        if (control_receive(fd, &message, 0) <= 0) {
            error_set(err, ERROR_HOST, "the keeper of guest %s dropped the request", guest->name);
            return guest_explain(guest, deadline_after(EXPLANATION_TIMEOUT_MS), err);
        }
        if ((int)message.frame.type != CONTROL_MIGRATION_FIGURES)
            return control_check_answer(&message.frame, err);
        add_figures(figures, &message.frame);
    }
}

static json_t *migrate(thimble_guest *guest, const int stream_fds[2], int progress_fd,
                       struct error *err)
{
    uint64_t began_ns = monotonic_ns();
    AUTO_CLOSE int fd = request_migration(guest, stream_fds, progress_fd, err);
    struct migration_figures figures = {0};

    if (fd < 0 || await_outcome(guest, fd, &figures, err) < 0)
        return NULL;

    json_t *result =
        json_pack("{ss sI sI sI sI sI}", "name", guest->name, "rounds", (json_int_t)figures.rounds,
                  "sent_bytes", (json_int_t)figures.sent_bytes, "slow_percent",
                  (json_int_t)figures.slow_percent, "pause_ns", (json_int_t)figures.pause_ns,
                  "time_ms", (json_int_t)((monotonic_ns() - began_ns) / NS_PER_MS));
    if (!result)
        error_memory(err);
    /* So that its name and its disks are free when this returns. */
    thimble_wait(guest, -1, NULL, NULL);
    return result;
}

char *thimble_migrate(thimble_guest *guest, int in_fd, int out_fd, int progress_fd,
                      struct thimble_error *error)
{
    struct error err;

    return export_json(migrate(guest, (int[]){in_fd, out_fd}, progress_fd, &err), &err, error);
}

static int check_receivers_options(const thimble_config *config, struct error *err)
{
    static const char *const settled[] = {"from", "rootfs",  "image", "pull",       "kernel",
                                          "init", "cmdline", "cpu",   "cloud-init", "initrd"};

    for (size_t i = 0; i < ARRAY_SIZE(settled); i++) {
        if (config->settings.length > 0 && config_has(config, settled[i]))
            return error_config(err, "a guest that is received takes no --%s; leave it out",
                                settled[i]);
    }
    return 0;
}

thimble_guest *thimble_receive(const thimble_config *config, int in_fd, int out_fd,
                               struct thimble_error *error)
{
    thimble_config receiver = {.progress_fd = -1, KEEPER_TASK_RECEIVE, {in_fd, out_fd}};
    thimble_guest *guest = NULL;
    struct error err;

    if (config)
        receiver.settings = config->settings;
    if (check_receivers_options(&receiver, &err) == 0 &&
        prepare_stream(receiver.stream_fds, &err) == 0)
        guest = guest_begin_start(&receiver, THIMBLE_START_DETACHED, &err);
    if (guest && guest_await_start(guest, &err) == 0)
        return guest;
    thimble_close(guest);
    error_export(&err, error);
    return NULL;
}
