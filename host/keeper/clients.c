#include "host/keeper/clients.h"

#include "base/io.h"
#include "base/unix_socket.h"
#include "host/common/endings.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/keeper/json.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* More than an attachment ever sends. */
#define MESSAGES_PER_TURN 16

/* A handle, or the socket pair of an attachment or a fork. */
struct client {
    struct clients *clients;
    struct fd_watch watch;
    bool is_attachment;
    struct client *next;
    char *fork_path;           /* The snapshot that goes with it, or NULL. */
    uint64_t operation_number; /* For activity.h. */
};

struct client_request {
    struct life_request request;
    struct clients *clients;
    int answer_fd;
    char path[];
};

static void serve(struct fd_watch *watch);

/* Takes over `fd`. */
static struct client *add_client(struct clients *clients, int fd, bool is_attachment)
{
    struct client *client = malloc(sizeof(*client));

    if (!client) {
        close_fd(&fd);
        return NULL;
    }
    *client = (struct client){clients, {-1, serve}, is_attachment, clients->first};
    if (reactor_watch(clients->reactor, &client->watch, fd, EPOLLIN) < 0) {
        free(client);
        return NULL;
    }
    return clients->first = client;
}

static void remove_client(struct client *client)
{
    struct clients *clients = client->clients;
    struct client **link = &clients->first;
    bool was_attachment = client->is_attachment, was_owner = client == clients->owner;

    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    if (client == clients->starter)
        clients->starter = NULL;
    activity_take_leave(clients->activity, client->operation_number);
    reactor_close(clients->reactor, &client->watch);
    if (client->fork_path)
        remove_tree(AT_FDCWD, client->fork_path);
    free(client->fork_path);
    free(client);
    if (was_attachment)
        clients->rules->detached(clients);
    if (was_owner) {
        clients->owner = NULL;
        clients->rules->owner_left(clients);
    }
}

/* The loop may not have come to an attachment that has just been closed. */
bool clients_are_busy(const struct clients *clients)
{
    for (const struct client *client = clients->first; client; client = client->next) {
        if (client->is_attachment && poll(&(struct pollfd){client->watch.fd, POLLRDHUP}, 1, 0) == 0)
            return true;
    }
    return false;
}

static int attach(struct clients *clients, int *answer_fd, struct error *err)
{
    struct wire_buffer answer = {0};
    struct attach_grant grant;

    if (clients->rules->attach(clients, &grant, err) < 0)
        return -1;

    AUTO_CLOSE int fd = grant.fd;
    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "greeting", grant.greeting_due ? "1" : NULL);
    wire_add_number(&answer, "deadline_ns", grant.deadline_ns);
    wire_add_number(&answer, "copy_limit_bytes", grant.copy_limit_bytes);
    wire_add_text(&answer, "relayed", egress_process_runs(clients->egress) ? "1" : NULL);
    wire_add_text(&answer, "notes", record_is_wanted(clients->activity->record) ? "1" : NULL);
    if (control_send(*answer_fd, &answer, (int[]){fd, grant.defaults_fd}, 2, MSG_DONTWAIT) < 0)
        return error_host(err, "cannot pass on the connection to the guest: %m");
    add_client(clients, take_fd(answer_fd), true);
    return 0;
}

static void lend_snapshot(struct clients *clients, int answer_fd, const char *path)
{
    struct client *client = add_client(clients, answer_fd, true);
    struct wire_buffer answer = {0};

    if (!client || !(client->fork_path = strdup(path)))
        remove_tree(AT_FDCWD, path);
    if (!client)
        return;
    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "path", path);
    if (control_send(answer_fd, &answer, (int[]){KEEPER_FD_SETTINGS}, 1, MSG_DONTWAIT) < 0)
        shutdown(answer_fd, SHUT_RDWR);
}

static void answer_request(struct life_request *request, const struct error *err)
{
    AUTO_FREE struct client_request *own = CONTAINER_OF(request, struct client_request, request);
    AUTO_CLOSE int answer_fd = own->answer_fd;
    struct error failure;

    if (!err && request->kind == REQUEST_ATTACH && attach(own->clients, &answer_fd, &failure) < 0)
        err = &failure;
    if (!err && request->is_for_forks)
        lend_snapshot(own->clients, take_fd(&answer_fd), own->path);
    if (answer_fd >= 0)
        control_answer(answer_fd, err);
}

static int submit(struct clients *clients, enum life_request_kind kind,
                  struct control_message *message, struct error *err)
{
    const char *path = kind == REQUEST_SNAPSHOT ? frame_text(&message->frame, "path") : "/";
    bool is_fork = (int)message->frame.type == CONTROL_FORK;
    char name[sizeof("fork-2147483647-4294967295")], fork_path[PATH_MAX];

    if (is_fork) {
        /* A later guest of the same name must not make the same path. */
        snprintf(name, sizeof(name), "fork-%d-%u", getpid(), ++clients->fork_count);
        if (path_absolute(name, NULL, fork_path, err) < 0)
            return -1;
        path = fork_path;
    }
    if (!path || path[0] != '/')
        return error_config(err, "a snapshot needs an absolute path");

    struct client_request *own = malloc(sizeof(*own) + strlen(path) + 1);
    if (!own)
        return error_memory(err);
    own->request = (struct life_request){kind, answer_request, own->path,
                                         frame_text(&message->frame, "diff") != NULL, is_fork};
    own->clients = clients;
    own->request.client_fd = own->answer_fd = take_fd(&message->fds[0]);
    memcpy(own->path, path, strlen(path) + 1);
    life_submit(clients->life, &own->request);
    return 0;
}

/* A view may not fit in a message. Only a library that asks for one expects a file. */
static int describe(struct clients *clients, const char *view, int *answer_fd, struct error *err)
{
    AUTO_FREE char *text = json_take_text(clients->rules->describe(clients, view));
    AUTO_CLOSE int file_fd = view ? memfd_create("thimble", MFD_CLOEXEC) : -1;
    struct wire_buffer answer = {0};

    if (!text)
        return error_memory(err);
    if (view && (file_fd < 0 || pwrite_full(file_fd, text, strlen(text), 0) < 0))
        return error_host(err, "cannot make a file in memory: %m");
    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "json", view ? NULL : text);
    control_send(*answer_fd, &answer, &file_fd, view ? 1 : 0, MSG_DONTWAIT);
    close_fd(answer_fd);
    return 0;
}

static int lend_root_image(struct clients *clients, int *answer_fd, struct error *err)
{
    const struct guest_plan *plan = clients->plan;
    const char *jail = plan->settings.jail;
    struct wire_buffer answer = {0};

    if (plan->disks.count == 0)
        return error_busy(err, "guest %s is still starting; try again when it runs", plan->name);
    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "strict", jail && strcmp(jail, "strict") == 0 ? "1" : NULL);
    control_send(*answer_fd, &answer, &plan->disks.items[0].fd, 1, MSG_DONTWAIT);
    close_fd(answer_fd);
    return 0;
}

static int lend_shares(struct clients *clients, int *answer_fd)
{
    const struct share_plan *shares = &clients->plan->shares;
    struct wire_buffer answer = {0};

    wire_begin(&answer, FRAME_OK);
    control_send(*answer_fd, &answer, (int[]){KEEPER_FD_SETTINGS, shares->versions_fd},
                 shares->count > 0 ? 2 : 1, MSG_DONTWAIT);
    close_fd(answer_fd);
    return 0;
}

static int tell_refusals(struct clients *clients, struct control_message *message)
{
    struct wire_buffer answer = {0};

    wire_begin(&answer, FRAME_OK);
    egress_events_advise(&clients->egress->events, frame_number(&message->frame, "since_ns", 0),
                         &answer);
    control_send(message->fds[0], &answer, NULL, 0, MSG_DONTWAIT);
    close_fd(&message->fds[0]);
    return 0;
}

static int set_rules(struct clients *clients, struct control_message *message, struct error *err)
{
    return sleeper_check_secrets(clients->sleeper, err) < 0
               ? -1
               : egress_process_set_rules(clients->egress, message, err);
}

/* A message that is answered elsewhere gives up its first descriptor. */
static int carry_out(struct clients *clients, struct control_message *message, struct error *err)
{
    switch ((int)message->frame.type) {
    case CONTROL_DESCRIBE:
        return describe(clients, frame_text(&message->frame, "view"), &message->fds[0], err);
    case CONTROL_ROOT_IMAGE:
        return lend_root_image(clients, &message->fds[0], err);
    case CONTROL_SHARES:
        return lend_shares(clients, &message->fds[0]);
    case CONTROL_SET_RULES:
        return set_rules(clients, message, err);
    case CONTROL_SECRETS:
        return sleeper_take_secrets(clients->sleeper, message->fds[1], err);
    case CONTROL_TRIM:
        return trim_request(clients->trim, &message->fds[0], err);
    case CONTROL_MIGRATE:
        return submit(clients, REQUEST_MIGRATE, message, err);
    case CONTROL_REFUSALS:
        return tell_refusals(clients, message);
    case CONTROL_ATTACH:
        return submit(clients, REQUEST_ATTACH, message, err);
    case CONTROL_PAUSE:
        return submit(clients, REQUEST_PAUSE, message, err);
    case CONTROL_RESUME:
        return submit(clients, REQUEST_RESUME, message, err);
    case CONTROL_SLEEP:
        return submit(clients, REQUEST_SLEEP, message, err);
    case CONTROL_WAKE:
        return submit(clients, REQUEST_WAKE, message, err);
    case CONTROL_SNAPSHOT:
    case CONTROL_FORK:
        return submit(clients, REQUEST_SNAPSHOT, message, err);
    case CONTROL_OUT_OF_MEMORY:
        clients->rules->out_of_memory(clients, frame_text(&message->frame, "command"));
        return 0;
    case CONTROL_STOP:
        clients->owner_is_exiting = frame_text(&message->frame, "lazy") != NULL;
        life_stop(clients->life, THIMBLE_END_STOPPED, ENDING_STOPPED_MESSAGE);
        return 0;
    default:
        return error_config(
            err, "guest %s was started by release " THIMBLE_VERSION ", which cannot do that",
            clients->life->name);
    }
}

/* Returns as control_receive() does. */
static int serve_message(struct client *client)
{
    struct control_message message;
    struct error err;
    int result = 0, received = control_receive(client->watch.fd, &message, MSG_DONTWAIT);

    if (received <= 0)
        return received;
    if (!activity_take_note(client->clients->activity, &client->operation_number, &message.frame))
        result = carry_out(client->clients, &message, &err);
    if (message.fds[0] >= 0)
        control_answer(message.fds[0], result < 0 ? &err : NULL);
    control_close_fds(&message);
    return received;
}

/* An attachment's notes are all taken at once, so that no later request passes them. */
static int serve_messages(struct client *client)
{
    int received = serve_message(client);

    for (unsigned i = 1; client->is_attachment && received > 0 && i < MESSAGES_PER_TURN; i++)
        received = serve_message(client);
    return received;
}

static void serve(struct fd_watch *watch)
{
    struct client *client = CONTAINER_OF(watch, struct client, watch);

    if (serve_messages(client) == 0)
        remove_client(client);
}

void clients_close_activity(struct clients *clients)
{
    for (struct client *client = clients->first; client; client = client->next) {
        if (client->is_attachment && serve_messages(client) == 0)
            activity_take_leave(clients->activity, client->operation_number);
    }
    activity_close(clients->activity);
}

static bool accept_one(struct clients *clients)
{
    int fd = reactor_accept(clients->reactor, clients->listener.fd);

    return fd >= 0 && add_client(clients, fd, false);
}

static void accept_client(struct fd_watch *listener)
{
    accept_one(CONTAINER_OF(listener, struct clients, listener));
}

void clients_init(struct clients *clients, struct reactor *reactor, struct life *life,
                  const struct clients_rules *rules, struct activity *activity)
{
    *clients = (struct clients){reactor, life, rules, {-1, accept_client}, .activity = activity};
}

int clients_add_starter(struct clients *clients, int fd, struct error *err)
{
    clients->starter = clients->owner = add_client(clients, fd, false);
    return clients->starter ? 0 : error_host(err, "cannot watch the guest's starter: %m");
}

int clients_listen(struct clients *clients, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {AF_UNIX, CONTROL_SOCKET_NAME};

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0 ||
        reactor_watch(clients->reactor, &clients->listener, take_fd(&fd), EPOLLIN) < 0)
        return error_host(err, "cannot make a socket in the state directory: %m; set "
                               "THIMBLE_STATE_DIR to a local directory");
    return 0;
}

/* A starter that has gone stays the owner, so that its leaving is still seen to end the guest. */
void clients_tell_start(struct clients *clients, struct wire_buffer *answer, bool detached)
{
    if (control_send(clients->starter->watch.fd, answer, NULL, 0, MSG_DONTWAIT) == 0 && detached)
        clients->owner = NULL;
    clients->starter = NULL;
}

void clients_tell_end(struct clients *clients, const struct thimble_end *end,
                      const struct error *loss, const struct error *failure)
{
    while (clients->listener.fd >= 0 && accept_one(clients))
        ;
    reactor_close(clients->reactor, &clients->listener);
    for (const struct client *client = clients->first; client; client = client->next) {
        struct wire_buffer message = {0};

        if (client == clients->starter)
            control_answer(client->watch.fd, loss ? loss : failure);
        if (client == clients->starter || client->is_attachment)
            continue;
        control_begin_end(&message, end);
        if (loss) {
            wire_add_text(&message, "unwritten", "1");
            wire_add_number(&message, "code", error_code(loss));
            wire_add_text(&message, "loss", loss->message);
        }
        control_send(client->watch.fd, &message, NULL, 0, MSG_DONTWAIT);
    }
}
