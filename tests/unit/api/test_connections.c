/* The server runs in the test's own thread, so each step is known to have happened. */
#include "base/io.h"
#include "base/unix_socket.h"
#include "base/wrap.h"
#include "tests/unit/api/fake_monitor.h"
#include "tests/unit/unit.h"
#include "vmm/api/http.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define GET     "GET /version HTTP/1.1\r\nHost: localhost\r\n\r\n"
#define PATCH   "PATCH /machine-config HTTP/1.1\r\n"
#define BODY    "{\"vcpu_count\":2}"
#define MINUTES (120 * NS_PER_S)

static struct config config;
static struct fake_monitor fake;
static struct error err;
static struct api *api;
static char text[64 * KIB];
static bool knows_its_pid;

/* The server refuses its own process, which is also the test's. */
WRAP(pid_t, getpid, void)
{
    return knows_its_pid ? __real_getpid() : -1;
}

static void set_up(void)
{
    config_init(&config);
    config.api_socket = "api";
    fake_monitor_init(&fake, &config);
    api = api_open(&config, telemetry_open(&config, &err), &fake.calls, &err);
    ck_assert_msg(api, "%s", err.message);
}

/* Serves until there is nothing to do, as if it were `time_ns`. At 0 no deadline has passed. */
static void serve_at(uint64_t time_ns)
{
    struct pollfd ready = {api_fd(api), POLLIN};

    do
        api_serve_at(api, time_ns);
    while (poll(&ready, 1, 0) > 0);
}

static int connect_client(void)
{
    int fd = unix_connect("api", &err);

    ck_assert_msg(fd >= 0, "%s", err.message);
    return fd;
}

/* Sends, and returns what has come back by then. */
static const char *exchange(int fd, const char *request)
{
    static char answer[8 * KIB];

    ck_assert_int_eq(write_full(fd, request, strlen(request)), 0);
    serve_at(0);
    ssize_t length = recv(fd, answer, sizeof(answer) - 1, MSG_DONTWAIT);
    answer[length > 0 ? length : 0] = '\0';
    return answer;
}

static void expect(int fd, const char *request, const char *part)
{
    const char *answer = exchange(fd, request);

    assert_contains(answer, part);
}

static bool is_closed(int fd)
{
    char byte;

    return recv(fd, &byte, 1, MSG_DONTWAIT) == 0;
}

START_TEST(requests_may_come_in_any_pieces)
{
    const char request[] = PATCH "content-length:  16 \r\n\r\n" BODY;

    set_up();
    int fd = connect_client();
    for (size_t i = 0; i < sizeof(request) - 2; i++)
        ck_assert_str_eq(exchange(fd, (char[]){request[i], '\0'}), "");
    ck_assert_str_eq(
        exchange(fd, "}"),
        "HTTP/1.1 204 No Content\r\nServer: Thimble\r\nConnection: keep-alive\r\n\r\n");
    expect(fd, GET "\r\nGET http://localhost/machine-config?a HTTP/1.1\n\n", "\"}HTTP/1.1 200 OK");
    expect(fd, "GET /absent HTTP/1.1\r\n\r\n", "{\"fault_message\":\"GET /absent: unknown path");
    expect(fd, PATCH "Expect: 100-continue\r\nContent-Length: 16\r\n\r\n", "HTTP/1.1 100 ");
    expect(fd, BODY, "HTTP/1.1 204 ");
    ck_assert_uint_eq(config.vcpu_count, 2);
    ck_assert_uint_eq(api_deadline_ns(api), NEVER_NS);
}
END_TEST

START_TEST(a_client_may_ask_for_a_close)
{
    set_up();
    int fd = connect_client();
    expect(fd, _i ? "GET / HTTP/1.0\r\n\r\n" : "GET / HTTP/1.1\r\nConnection: Close\r\n\r\n",
           "Not started");
    ck_assert(is_closed(fd));
}
END_TEST

static const char *const malformed[][2] = {
    {"hello\r\n", "HTTP/1.1 400 "},
    {"GET /\x01 HTTP/1.1\r\n", "HTTP/1.1 400 "},
    {"PRI * HTTP/2.0\r\n", "HTTP/1.1 400 "},
    {PATCH "No colon\r\n", "HTTP/1.1 400 "},
    {PATCH "Content-Length : 1\r\n", "HTTP/1.1 400 "},
    {PATCH "Content-Length: -1\r\n", "HTTP/1.1 400 "},
    {PATCH "Content-Length: 1\r\nContent-Length: 2\r\n", "HTTP/1.1 400 "},
    {PATCH "Transfer-Encoding: chunked\r\n", "HTTP/1.1 411 "},
    {PATCH "Content-Length: 51201\r\n", "HTTP/1.1 413 "},
    {PATCH "Content-Length: 18446744073709551617\r\n", "HTTP/1.1 413 "},
};

START_TEST(a_malformed_request_ends_its_connection)
{
    set_up();
    int fd = connect_client();
    expect(fd, malformed[_i][0], malformed[_i][1]);
    ck_assert_str_eq(exchange(fd, "\r\n" GET), "");
    serve_at(api_deadline_ns(api));
    ck_assert(is_closed(fd));
    expect(connect_client(), GET, "200 OK");
}
END_TEST

START_TEST(size_limits_are_exact)
{
    const int filler =
        HTTP_HEAD_BYTES_MAX - (int)strlen(PATCH "Content-Length: 51200\r\nX:\r\n\r\n");

    set_up();
    for (int over = 0; over <= 1; over++) {
        snprintf(text, sizeof(text), PATCH "Content-Length: 51200\r\nX:%*s\r\n\r\n%51200s",
                 filler + over, "", BODY);
        expect(connect_client(), text, over ? "HTTP/1.1 431 " : "HTTP/1.1 204 ");
    }
}
END_TEST

START_TEST(only_an_unfinished_request_times_out)
{
    set_up();
    int idle = connect_client(), slow = connect_client();
    expect(idle, GET, "200 OK");
    exchange(slow, "GET");
    uint64_t deadline_ns = api_deadline_ns(api);
    exchange(slow, " /");
    ck_assert_uint_eq(api_deadline_ns(api), deadline_ns);
    api_serve_at(api, deadline_ns);
    expect(slow, "", "HTTP/1.1 408 ");
    serve_at(monotonic_ns() + MINUTES);
    ck_assert(is_closed(slow));
    expect(idle, GET, "200 OK");
}
END_TEST

START_TEST(a_client_that_does_not_read_holds_up_nobody)
{
    size_t sent = 0, answered = 0;

    set_up();
    int deaf = connect_client();
    while (send(deaf, GET, strlen(GET), MSG_DONTWAIT) > 0) {
        sent++;
        serve_at(0);
    }
    expect(connect_client(), GET, "200 OK");
    ck_assert_uint_ne(api_deadline_ns(api), NEVER_NS);

    for (const char *next; *(next = exchange(deaf, ""));) {
        for (; *next; next++)
            answered += *next == '}';
    }
    ck_assert_uint_eq(answered, sent);
}
END_TEST

START_TEST(connections_are_limited_and_silent_ones_give_way)
{
    int fds[API_CONNECTIONS_MAX];

    set_up();
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        fds[i] = connect_client();
    expect(connect_client(), GET, "HTTP/1.1 503 ");
    expect(connect_client(), "", "all 32 connections");
    expect(fds[0], GET, "200 OK");

    int late = connect_client();
    serve_at(monotonic_ns() + MINUTES);
    expect(late, GET, "200 OK");
    ck_assert(is_closed(fds[1]) && !is_closed(fds[0]) && !is_closed(fds[2]));
}
END_TEST

START_TEST(the_socket_is_private)
{
    struct stat info;

    knows_its_pid = true;
    set_up();
    ck_assert(stat("api", &info) == 0 && (info.st_mode & 0077) == 0);
    int own = connect_client();
    ck_assert_str_eq(exchange(own, GET), "");
    ck_assert(is_closed(own));
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, requests_may_come_in_any_pieces);
    tcase_add_loop_test(tests, a_client_may_ask_for_a_close, 0, 2);
    tcase_add_loop_test(tests, a_malformed_request_ends_its_connection, 0, ARRAY_SIZE(malformed));
    tcase_add_test(tests, size_limits_are_exact);
    tcase_add_test(tests, only_an_unfinished_request_times_out);
    tcase_add_test(tests, a_client_that_does_not_read_holds_up_nobody);
    tcase_add_test(tests, connections_are_limited_and_silent_ones_give_way);
    tcase_add_test(tests, the_socket_is_private);
}
