/* The API's connections. Each has its own buffers and deadline, so none can hold up another. */
#include "vmm/api/routes.h"

#include "base/sparse.h"
#include "base/unix_socket.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* From a request's first byte until its answer has been taken, not counting the work. */
#define REQUEST_TIMEOUT_S 10
/* A connection that has been quiet for this long gives way when there is no room for another. */
#define QUIET_NS (2 * NS_PER_S)
/* After a refusal we read on, or the client's own write could fail before it sees why. */
#define LINGER_NS (500 * NS_PER_MS)

#define INPUT_BYTES  (HTTP_HEAD_BYTES_MAX + HTTP_BODY_BYTES_MAX)
#define OUTPUT_BYTES (HTTP_ANSWER_HEAD_BYTES + ARENA_TEXT_BYTES_MAX)

/* The last place is for telling a client that the others are taken. */
#define PLACES (API_CONNECTIONS_MAX + 1)

#define QUOTED(text)   #text
#define STRING(number) QUOTED(number)

enum api_connection_state {
    CONNECTION_OPEN,
    CONNECTION_LAST_ANSWER, /* It closes once the output is sent. */
    CONNECTION_REFUSED,     /* Its input is thrown away until it closes or the deadline comes. */
};

struct api_connection {
    int fd; /* -1 if the place is free. */
    enum api_connection_state state;
    uint32_t watched; /* EPOLLIN, or EPOLLOUT while output waits. */
    bool continued;   /* The request at hand has had its 100 Continue. */
    uint64_t active_ns, deadline_ns;
    size_t input_bytes;
    size_t output_start, output_end;
    char *input, *output;
};

struct api {
    int epoll_fd, listen_fd;
    pid_t own_pid;
    struct api_connection connections[PLACES];
    struct routes routes;
    char inputs[PLACES][INPUT_BYTES];
    char outputs[PLACES][OUTPUT_BYTES];
};

static int watch(struct api *api, int operation, struct api_connection *connection, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = connection};

    connection->watched = events;
    return epoll_ctl(api->epoll_fd, operation, connection->fd, &event);
}

/* Edge-triggered, so that an accept that keeps failing does not spin. */
static int watch_listener(struct api *api, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = NULL};

    return epoll_ctl(api->epoll_fd, operation, api->listen_fd, &event);
}

static void hang_up(struct api *api, struct api_connection *connection)
{
    if (connection->fd >= 0)
        watch(api, EPOLL_CTL_DEL, connection, 0);
    close_fd(&connection->fd);
    connection->deadline_ns = NEVER_NS;
}

static bool has_output(const struct api_connection *connection)
{
    return connection->output_start < connection->output_end;
}

static void send_output(struct api *api, struct api_connection *connection)
{
    ssize_t sent = write(connection->fd, connection->output + connection->output_start,
                         connection->output_end - connection->output_start);

    if (sent > 0)
        connection->output_start += (size_t)sent;

    uint32_t wanted = has_output(connection) ? EPOLLOUT : EPOLLIN;
    if ((sent < 0 && errno != EAGAIN) ||
        (wanted == EPOLLIN && connection->state == CONNECTION_LAST_ANSWER))
        hang_up(api, connection);
    else if (wanted != connection->watched)
        watch(api, EPOLL_CTL_MOD, connection, wanted);
}

static json_t *fault(const char *message)
{
    return json_pack("{so}", "fault_message", arena_text(message));
}

static void answer(struct api *api, struct api_connection *connection, enum http_status status,
                   const json_t *body)
{
    char head[HTTP_ANSWER_HEAD_BYTES];
    char *text = connection->output + sizeof(head);
    ssize_t body_bytes = body ? arena_format(body, text, OUTPUT_BYTES - sizeof(head)) : 0;

    if (body_bytes < 0) {
        status = HTTP_BAD_REQUEST;
        body_bytes = stpcpy(text, "{\"fault_message\":\"the answer is too large\"}") - text;
    }

    size_t head_bytes =
        http_format_head(head, status, (size_t)body_bytes, connection->state == CONNECTION_OPEN);
    memcpy(text - head_bytes, head, head_bytes);
    connection->output_start = sizeof(head) - head_bytes;
    connection->output_end = sizeof(head) + (size_t)body_bytes;
    send_output(api, connection);
}

/* For when the connection cannot go on. */
static void refuse(struct api *api, struct api_connection *connection, enum http_status status,
                   const char *message)
{
    ARENA_SCOPE;

    if (connection->state != CONNECTION_OPEN || has_output(connection)) {
        hang_up(api, connection);
        return;
    }
    connection->state = CONNECTION_REFUSED;
    connection->input_bytes = 0;
    connection->deadline_ns = monotonic_ns() + LINGER_NS;
    answer(api, connection, status, fault(message));
}

static void handle_request(struct api *api, struct api_connection *connection,
                           const struct http_request *request)
{
    ARENA_SCOPE;
    size_t length = request->head_bytes + request->body_bytes;
    json_t *body = NULL;
    struct error err;
    int result =
        routes_handle(&api->routes, request, connection->input + request->head_bytes, &body, &err);

    if (result < 0)
        log_info("API: %s", err.message);
    else
        log_line(LOG_DEBUG, "API: %s %s", request->method, request->path);

    connection->input_bytes -= length;
    memmove(connection->input, connection->input + length, connection->input_bytes);
    connection->continued = false;
    connection->deadline_ns = NEVER_NS;
    if (!request->keep_alive)
        connection->state = CONNECTION_LAST_ANSWER;
    if (result < 0)
        answer(api, connection, HTTP_BAD_REQUEST, fault(err.message));
    else
        answer(api, connection, body ? HTTP_OK : HTTP_NO_CONTENT, body);
}

/* Answers the first request in the input. Returns false if it has not all come yet. */
static bool take_request(struct api *api, struct api_connection *connection)
{
    struct http_request request;
    struct error err;
    enum http_status status =
        http_parse_head(connection->input, connection->input_bytes, &request, &err);

    if (status == HTTP_INCOMPLETE)
        return false;
    if (status != HTTP_OK) {
        refuse(api, connection, status, err.message);
        return false;
    }
    if (connection->input_bytes >= request.head_bytes + request.body_bytes) {
        handle_request(api, connection, &request);
        return true;
    }
    if (request.expects_continue && !connection->continued) {
        connection->continued = true;
        answer(api, connection, HTTP_CONTINUE, NULL);
    }
    return false;
}

/* A guest that has taken over a device's thread can reach the socket, but must not use it. */
static bool is_other_process(const struct api *api, const struct msghdr *message)
{
    const struct cmsghdr *sender = CMSG_FIRSTHDR(message);

    return sender && sender->cmsg_type == SCM_CREDENTIALS &&
           ((const struct ucred *)CMSG_DATA(sender))->pid != api->own_pid;
}

static void receive_input(struct api *api, struct api_connection *connection)
{
    /* The credentials come first, and leave no room for a descriptor. */
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct iovec room = {connection->input + connection->input_bytes,
                         INPUT_BYTES - connection->input_bytes};
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t length = recvmsg(connection->fd, &message, 0);

    if (length < 0 ? errno != EAGAIN : length == 0 || !is_other_process(api, &message))
        hang_up(api, connection);
    else if (length > 0 && connection->state == CONNECTION_OPEN)
        connection->input_bytes += (size_t)length;
}

static void serve_connection(struct api *api, struct api_connection *connection)
{
    if (has_output(connection))
        send_output(api, connection);
    else
        receive_input(api, connection);

    while (connection->fd >= 0 && connection->state == CONNECTION_OPEN && !has_output(connection) &&
           take_request(api, connection))
        continue;
    if (connection->fd < 0 || connection->state == CONNECTION_REFUSED)
        return;

    connection->active_ns = monotonic_ns();
    if (connection->input_bytes == 0 && !has_output(connection))
        connection->deadline_ns = NEVER_NS;
    else if (connection->deadline_ns == NEVER_NS)
        connection->deadline_ns = connection->active_ns + REQUEST_TIMEOUT_S * NS_PER_S;
}

/* A free place, or else that of the quietest connection if it is quiet enough, or else the last. */
static struct api_connection *find_place(struct api *api, uint64_t now_ns)
{
    struct api_connection *quietest = &api->connections[0];

    for (size_t i = 0; i < API_CONNECTIONS_MAX; i++) {
        if (api->connections[i].fd < 0)
            return &api->connections[i];
        if (api->connections[i].active_ns < quietest->active_ns)
            quietest = &api->connections[i];
    }
    return quietest->active_ns + QUIET_NS <= now_ns ? quietest
                                                    : &api->connections[API_CONNECTIONS_MAX];
}

static void accept_connection(struct api *api, uint64_t now_ns)
{
    int fd = accept4(api->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0)
        return;
    watch_listener(api, EPOLL_CTL_MOD); /* Reports it again if more are waiting. */

    struct api_connection *connection = find_place(api, now_ns);
    size_t place = (size_t)(connection - api->connections);
    hang_up(api, connection);
    *connection = (struct api_connection){
        .fd = fd,
        .active_ns = monotonic_ns(),
        .deadline_ns = NEVER_NS,
        .input = api->inputs[place],
        .output = api->outputs[place],
    };
    if (watch(api, EPOLL_CTL_ADD, connection, EPOLLIN) < 0)
        hang_up(api, connection);
    else if (place == API_CONNECTIONS_MAX)
        refuse(api, connection, HTTP_UNAVAILABLE,
               "all " STRING(API_CONNECTIONS_MAX) " connections are in use; close one, or retry");
}

void api_serve_at(struct api *api, uint64_t now_ns)
{
    struct epoll_event events[PLACES + 1];
    int count = epoll_pwait(api->epoll_fd, events, ARRAY_SIZE(events), 0, NULL);
    bool someone_waits = false;

    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            serve_connection(api, events[i].data.ptr);
        else
            someone_waits = true;
    }
    for (size_t i = 0; i < PLACES; i++) {
        if (api->connections[i].deadline_ns <= now_ns)
            refuse(api, &api->connections[i], HTTP_TIMEOUT,
                   "the request did not all come within " STRING(REQUEST_TIMEOUT_S) " seconds");
    }
    if (someone_waits)
        accept_connection(api, now_ns);
}

void api_serve(struct api *api)
{
    api_serve_at(api, monotonic_ns());
}

int api_fd(const struct api *api)
{
    return api->epoll_fd;
}

uint64_t api_deadline_ns(const struct api *api)
{
    uint64_t deadline_ns = NEVER_NS;

    for (size_t i = 0; i < PLACES; i++)
        deadline_ns = min_u64(deadline_ns, api->connections[i].deadline_ns);
    return deadline_ns;
}

static int start_listening(struct api *api, const char *path, struct error *err)
{
    api->listen_fd = unix_listen_as(path, true, err);
    if (api->listen_fd < 0)
        return error_prefix(err, "API");

    api->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (api->epoll_fd >= 0 && watch_listener(api, EPOLL_CTL_ADD) == 0)
        return 0;
    error_host(err, "cannot watch the API's socket: %m");
    unlink(path);
    return -1;
}

struct api *api_open(struct config *config, struct telemetry *telemetry,
                     const struct api_monitor *monitor, struct error *err)
{
    struct api *api = sparse_alloc(sizeof(*api));

    if (!api) {
        error_host(err, "cannot allocate memory: %m");
        return NULL;
    }
    api->epoll_fd = -1;
    api->own_pid = getpid();
    api->routes.config = config;
    api->routes.telemetry = telemetry;
    api->routes.monitor = monitor;
    for (size_t i = 0; i < PLACES; i++)
        api->connections[i] = (struct api_connection){.fd = -1, .deadline_ns = NEVER_NS};

    if (start_listening(api, config->api_socket, err) == 0)
        return api;
    api_close(api);
    return NULL;
}

void api_close(struct api *api)
{
    for (size_t i = 0; i < PLACES; i++)
        close_fd(&api->connections[i].fd);
    close_fd(&api->listen_fd);
    close_fd(&api->epoll_fd);
    munmap(api, sizeof(*api));
}
