#include "client/keeper/clients.h"

#include "base/unix_socket.h"
#include "client/keeper/agent.h"
#include "client/keeper/json.h"
#include "client/keeper/lifecycle.h"
#include "client/keeper/snapshot.h"

#include <string.h>
#include <sys/epoll.h>

/* A handle, or the socket pair of an attachment. */
struct client {
    struct watch watch;
    bool attachment;
    struct client *next;
};

static void serve(struct keeper *keeper, struct watch *watch);

static int add_client(struct keeper *keeper, int fd, bool attachment)
{
    struct client *client = malloc(sizeof(*client));

    if (client) {
        *client = (struct client){{fd, serve}, attachment, keeper->clients};
        if (keeper_watch(keeper, EPOLL_CTL_ADD, &client->watch, EPOLLIN) == 0) {
            keeper->clients = client;
            return 0;
        }
    }
    free(client);
    close_fd(&fd);
    return -1;
}

int clients_add(struct keeper *keeper, int fd)
{
    return add_client(keeper, fd, false);
}

static void remove_client(struct keeper *keeper, struct client *client)
{
    struct client **link = &keeper->clients;

    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    if (client->attachment) {
        keeper->idle_since_ns = monotonic_ns();
        written_note_command(keeper);
    }
    if (client->watch.fd == keeper->owner_fd) {
        keeper_end(keeper, THIMBLE_END_STOPPED, "the guest was stopped");
        keeper->owner_fd = -1;
    }
    /* Closing is not enough: a child of the caller's may hold a copy. */
    keeper_watch(keeper, EPOLL_CTL_DEL, &client->watch, 0);
    close_fd(&client->watch.fd);
    free(client);
}

/* The main loop may not have come to an attachment that has just been closed. */
bool clients_busy(const struct keeper *keeper)
{
    for (const struct client *client = keeper->clients; client; client = client->next) {
        if (client->attachment && !readable_by(client->watch.fd, 0))
            return true;
    }
    return keeper->splice_count > 0;
}

static int attach(struct keeper *keeper, int *answer_fd, struct error *err)
{
    struct wire_buffer answer = {0};

    if (keeper->state == GUEST_PAUSED)
        return error_busy(err, "guest %s is paused; resume it first", keeper->name);
    if (guest_wake(keeper, err) < 0)
        return -1;

    bool fresh = keeper->spare_fd < 0;
    AUTO_CLOSE int fd = fresh ? agent_connect(keeper, err) : take_fd(&keeper->spare_fd);
    if (fd < 0)
        return -1;
    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "greeting", fresh ? "1" : NULL);
    wire_add_number(&answer, "deadline_ns", keeper->deadline_ns);
    wire_add_number(&answer, "copy_limit_bytes", keeper->settings.copy_limit_bytes);
    if (control_send(*answer_fd, &answer, (int[]){fd, keeper->defaults_fd}, 2, MSG_DONTWAIT) < 0)
        return error_host(err, "cannot pass on the connection to the guest: %m");
    add_client(keeper, take_fd(answer_fd), true);
    return 0;
}

static json_t *json_time(time_t time)
{
    char text[sizeof("1970-01-01T00:00:00Z")];
    struct tm parts;

    strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&time, &parts));
    return json_string(text);
}

static int describe(const struct keeper *keeper, int *answer_fd, struct error *err)
{
    static const char *const states[] = {
        [GUEST_RUNNING] = "running", [GUEST_PAUSED] = "paused", [GUEST_ASLEEP] = "asleep"};
    const struct settings *settings = &keeper->settings;
    uint64_t left_ns = keeper->deadline_ns - min_u64(monotonic_ns(), keeper->deadline_ns);
    const char *source = settings->from ? settings->from : settings->rootfs;
    struct wire_buffer answer = {0};

    AUTO_FREE char *text = json_take_text(json_pack(
        "{ss ss sb sI sI so? so so so? si so?}", "name", keeper->name, "state",
        states[keeper->state], "detached", keeper->detached, "cpus", (json_int_t)keeper->cpus,
        "memory_bytes", (json_int_t)keeper->memory_bytes, "source", json_text(source), "addresses",
        json_texts(&keeper->network.addresses, "/"), "started", json_time(keeper->started),
        "time_left_ms",
        keeper->deadline_ns == NEVER_NS ? NULL : json_integer((json_int_t)(left_ns / NS_PER_MS)),
        "keeper_pid", getpid(), "monitor_pid",
        keeper->monitor.pid ? json_integer(keeper->monitor.pid) : NULL));
    if (!text)
        return error_memory(err);
    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "json", text);
    control_send(*answer_fd, &answer, NULL, 0, MSG_DONTWAIT);
    close_fd(answer_fd);
    return 0;
}

static int sleep_unless_busy(struct keeper *keeper, struct error *err)
{
    if (clients_busy(keeper))
        return error_busy(err,
                          "guest %s has a command, a copy or a forwarded connection attached; let "
                          "that end first",
                          keeper->name);
    return guest_sleep(keeper, err);
}

static int snapshot(struct keeper *keeper, const struct frame *request, struct error *err)
{
    const char *path = frame_text(request, "path");

    if (!path || path[0] != '/')
        return error_config(err, "a snapshot needs an absolute path");
    if (guest_wake(keeper, err) < 0 ||
        snapshot_save(keeper, path, frame_text(request, "diff") != NULL, err) < 0)
        return -1;
    keeper->idle_since_ns = monotonic_ns();
    return 0;
}

/* A request that answers by itself sets *answer_fd to -1. */
static int carry_out(struct keeper *keeper, const struct frame *request, int *answer_fd,
                     struct error *err)
{
    switch ((int)request->type) {
    case CONTROL_DESCRIBE:
        return describe(keeper, answer_fd, err);
    case CONTROL_ATTACH:
        return attach(keeper, answer_fd, err);
    case CONTROL_PAUSE:
        return guest_pause(keeper, err);
    case CONTROL_RESUME:
        return guest_resume(keeper, err);
    case CONTROL_SLEEP:
        return sleep_unless_busy(keeper, err);
    case CONTROL_WAKE:
        return guest_wake(keeper, err);
    case CONTROL_SNAPSHOT:
        return snapshot(keeper, request, err);
    case CONTROL_OUT_OF_MEMORY:
        record_event(&keeper->record, "out_of_memory",
                     json_pack("{so*}", "command", json_text(frame_text(request, "command"))));
        return 0;
    case CONTROL_STOP:
        keeper->lazy_stop = frame_text(request, "lazy") != NULL;
        keeper_end(keeper, THIMBLE_END_STOPPED, "the guest was stopped");
        return 0;
    default:
        return error_config(err,
                            "guest %s was started by release " THIMBLE_VERSION ", which "
                            "cannot do that",
                            keeper->name);
    }
}

static void serve(struct keeper *keeper, struct watch *watch)
{
    struct control_message request;
    struct error err;
    int received = control_receive(watch->fd, &request, MSG_DONTWAIT);

    if (received == 0)
        remove_client(keeper, CONTAINER_OF(watch, struct client, watch));
    if (received <= 0)
        return;

    int result = carry_out(keeper, &request.frame, &request.fds[0], &err);
    if (request.fds[0] >= 0)
        control_answer(request.fds[0], result < 0 ? &err : NULL);
    control_close_fds(&request);
}

static bool accept_one(struct keeper *keeper)
{
    int fd = keeper_accept(keeper, keeper->listener.fd);

    return fd >= 0 && clients_add(keeper, fd) == 0;
}

static void accept_client(struct keeper *keeper, struct watch *listener)
{
    (void)listener;
    accept_one(keeper);
}

int clients_listen(struct keeper *keeper, struct error *err)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {AF_UNIX, CONTROL_SOCKET_NAME};

    keeper->listener = (struct watch){fd, accept_client};
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0 ||
        keeper_watch(keeper, EPOLL_CTL_ADD, &keeper->listener, EPOLLIN) < 0)
        return error_host(err, "cannot make a socket in the state directory: %m; set "
                               "THIMBLE_STATE_DIR to a local directory");
    return 0;
}

void clients_tell_end(struct keeper *keeper)
{
    while (keeper->listener.fd >= 0 && accept_one(keeper))
        ;
    for (const struct client *client = keeper->clients; client; client = client->next) {
        struct wire_buffer end = {0};

        if (client->attachment)
            continue;
        control_begin_end(&end, &keeper->end);
        if (keeper->loss.message[0]) {
            wire_add_text(&end, "unwritten", "1");
            wire_add_number(&end, "code", error_code(&keeper->loss));
            wire_add_text(&end, "loss", keeper->loss.message);
        }
        control_send(client->watch.fd, &end, NULL, 0, MSG_DONTWAIT);
    }
}
