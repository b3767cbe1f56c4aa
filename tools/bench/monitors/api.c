#include "tools/bench/monitors/api.h"

#include "base/io.h"
#include "client/common/files.h"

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

static int connect_api(struct launch *launch, struct error *err)
{
    if (launch->watch_fd >= 0 && launch_wait(launch, launch->watch_fd, "its API opened", err) < 0)
        return -1;
    while ((launch->api_fd = connect_at(launch->directory_fd, LAUNCH_API, SOCK_STREAM)) < 0) {
        if ((errno != ECONNREFUSED && errno != ENOENT) || monotonic_ns() > launch->deadline_ns)
            return error_host(err, "cannot reach the monitor's API: %m");
        if (launch_sleep(LISTEN_RETRY_NS, err) < 0)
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
    char request[MESSAGE_BYTES];

    snprintf(request, sizeof(request), "%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", target,
             strlen(body), body);
    return api_send(launch, request, err);
}

int api_expect(struct launch *launch, const char *success, const char *failure, struct error *err)
{
    char answer[MESSAGE_BYTES] = "";

    for (size_t length = 0; !strstr(answer, success);) {
        const char *fault = strstr(answer, failure);

        if (fault && strchr(fault, '}'))
            return error_host(err, "the monitor refused: %s", fault);
        if (launch_wait(launch, launch->api_fd, "its API answered", err) < 0)
            return -1;

        ssize_t more = read(launch->api_fd, answer + length, sizeof(answer) - 1 - length);
        if (more <= 0)
            return error_host(err, "the monitor's API broke off after: %s", answer);
        length += (size_t)more;
    }
    return 0;
}

static int call(struct launch *launch, const char *target, const char *body, struct error *err)
{
    if (api_send_request(launch, target, body, err) < 0)
        return -1;
    return api_expect(launch, "HTTP/1.1 204", "fault_message", err);
}

int api_save(struct launch *launch, struct error *err)
{
    if (call(launch, "PATCH /vm", "{\"state\":\"Paused\"}", err) < 0)
        return -1;
    return call(launch, "PUT /snapshot/create",
                "{\"snapshot_path\":\"" LAUNCH_STATE "\",\"mem_file_path\":\"" LAUNCH_MEMORY "\"}",
                err);
}
