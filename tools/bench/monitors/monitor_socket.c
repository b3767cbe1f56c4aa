#include "tools/bench/monitors/monitor_socket.h"

#include "base/io.h"
#include "host/common/api_client.h"
#include "host/common/file_helpers.h"

#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#define MESSAGE_BYTES 4096
/* A socket shows a moment before it listens. */
#define LISTEN_RETRY_NS (20 * NS_PER_US)

int api_watch(struct launch *launch, struct error *err)
{
    launch->watch_fd = inotify_init1(IN_CLOEXEC);
    if (launch->watch_fd < 0 ||
        inotify_add_watch(launch->watch_fd, launch->directory, IN_CREATE) < 0)
        return error_host(err, "cannot watch %s: %m; see fs.inotify.max_user_instances",
                          launch->directory);
    return 0;
}

/* A jailer makes other files first. Polling from then on would take time from the monitor. */
static int wait_for_socket(struct launch *launch, struct error *err)
{
    char ignored[MESSAGE_BYTES];

    do {
        if (launch_wait(launch, launch->watch_fd, "its API opened", err) < 0)
            return -1;
        if (read(launch->watch_fd, ignored, sizeof(ignored)) < 0)
            return error_host(err, "cannot watch %s: %m", launch->directory);
    } while (faccessat(launch->directory_fd, LAUNCH_API, F_OK, 0) < 0);
    return 0;
}

static int connect_api(struct launch *launch, struct error *err)
{
    if (launch->watch_fd >= 0 && wait_for_socket(launch, err) < 0)
        return -1;
    while ((launch->api_fd = connect_at(launch->directory_fd, LAUNCH_API, SOCK_STREAM)) < 0) {
        if ((errno != ECONNREFUSED && errno != ENOENT) || monotonic_ns() > launch->deadline_ns)
            return error_host(err, "cannot reach the monitor's API: %m");
        if (sleep_or_fail(LISTEN_RETRY_NS, err) < 0)
            return -1;
    }
    launch->listening_ns = monotonic_ns();
    return 0;
}

int api_send(struct launch *launch, const char *text, struct error *err)
{
    if (launch->api_fd < 0 && connect_api(launch, err) < 0)
        return -1;
    if (write_full(launch->api_fd, text, strlen(text)) < 0)
        return error_host(err, "cannot write to the monitor's API: %m");
    return 0;
}

int api_send_request(struct launch *launch, const char *target, const char *body, struct error *err)
{
    AUTO_FREE char *request = api_format_request(target, body);

    return request ? api_send(launch, request, err) : error_host(err, "out of memory");
}

/* Adds to the text in `answer`. */
static int read_more(struct launch *launch, char answer[MESSAGE_BYTES], struct error *err)
{
    size_t length = strlen(answer);

    if (launch_wait(launch, launch->api_fd, "its API answered", err) < 0)
        return -1;
    if (read(launch->api_fd, answer + length, MESSAGE_BYTES - 1 - length) <= 0)
        return error_host(err, "the monitor's API broke off after: %s", answer);
    return 0;
}

int api_expect(struct launch *launch, const char *success, const char *failure, struct error *err)
{
    char answer[MESSAGE_BYTES] = "";

    while (!strstr(answer, success)) {
        const char *fault = strstr(answer, failure);

        if (fault && strchr(fault, '}'))
            return error_host(err, "the monitor refused: %s", fault);
        if (read_more(launch, answer, err) < 0)
            return -1;
    }
    return 0;
}

static int call(struct launch *launch, const char *target, const char *body, struct error *err)
{
    char answer[MESSAGE_BYTES] = "";
    int verdict = api_send_request(launch, target, body, err);

    while (verdict == 0 && (verdict = read_more(launch, answer, err)) == 0)
        verdict = api_judge_answer(answer, strlen(answer), NULL, err);
    return verdict < 0 ? error_prefix(err, "%s", target) : 0;
}

int api_save(struct launch *launch, struct error *err)
{
    if (call(launch, "PATCH /vm", "{\"state\":\"Paused\"}", err) < 0)
        return -1;
    return call(launch, "PUT /snapshot/create",
                "{\"snapshot_path\":\"" LAUNCH_STATE "\",\"mem_file_path\":\"" LAUNCH_MEMORY "\"}",
                err);
}
