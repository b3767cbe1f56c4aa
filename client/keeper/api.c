#include "client/keeper/api.h"

#include "client/common/files.h"
#include "client/common/paths.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define SNAPSHOT_DIRECTORY "snapshot"
#define ANSWER_BYTES       4096
#define PAUSE_TIMEOUT_MS   120000
/* Enough for the largest memory on a slow disk. */
#define SNAPSHOT_TIMEOUT_MS 3600000

/* Whether `answer` is a success, or a failure whose whole body has come. */
static bool settles(const char *answer, int *result, struct error *err)
{
    const char *body = strstr(answer, "\r\n\r\n");

    if (body && skip_prefix(answer, "HTTP/1.1 2")) {
        *result = 0;
        return true;
    }

    json_t *fault = body ? json_loads(body, 0, NULL) : NULL;
    if (!fault)
        return false;
    const char *message = json_string_value(json_object_get(fault, "fault_message"));
    *result = error_host(err, "%s", message ? message : "the monitor refused");
    json_decref(fault);
    return true;
}

static int call(struct keeper *keeper, const char *target, const char *body, uint64_t timeout_ms,
                struct error *err)
{
    uint64_t deadline_ns = deadline_after(timeout_ms);
    char answer[ANSWER_BYTES];
    int result;

    if (keeper->one_shot)
        return error_config(err, "a guest made for one command cannot be paused or saved; make "
                                 "it with `thimble start`");

    AUTO_CLOSE int fd = connect_at(keeper->monitor.directory_fd, MONITOR_API_SOCKET, SOCK_STREAM);
    if (fd < 0 || dprintf(fd,
                          "%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                          "Content-Length: %zu\r\n\r\n%s",
                          target, strlen(body), body) < 0)
        return error_host(err, "cannot reach the guest's monitor: %m");

    for (size_t length = 0; length < sizeof(answer) - 1;) {
        ssize_t more = keeper_receive(keeper, fd, answer + length, sizeof(answer) - 1 - length,
                                      deadline_ns, "the guest's monitor", err);
        if (more < 0)
            return -1;
        length += (size_t)more;
        answer[length] = '\0';
        if (settles(answer, &result, err))
            return result;
    }
    return error_host(err, "the guest's monitor gave an answer that makes no sense");
}

int api_set_paused(struct keeper *keeper, bool paused, struct error *err)
{
    return call(keeper, "PATCH /vm", paused ? "{\"state\":\"Paused\"}" : "{\"state\":\"Resumed\"}",
                PAUSE_TIMEOUT_MS, err);
}

int api_create_snapshot(struct keeper *keeper, bool diff, struct error *err)
{
    char body[128];

    snprintf(body, sizeof(body),
             "{\"snapshot_dir\":\"" SNAPSHOT_DIRECTORY "\",\"snapshot_type\":\"%s\"}",
             diff ? "Diff" : "Full");
    if (call(keeper, "PUT /snapshot/create", body, SNAPSHOT_TIMEOUT_MS, err) < 0) {
        /* The monitor saves there first, wherever the snapshot is to go. */
        bool is_full =
            strstr(err->message, strerror(ENOSPC)) || strstr(err->message, strerror(EDQUOT));

        return is_full ? blame_state_directory(err) : -1;
    }

    int fd = open_directory(keeper->monitor.directory_fd, SNAPSHOT_DIRECTORY);
    return fd < 0 ? error_host(err, "cannot open what the monitor saved: %m") : fd;
}

void api_discard_snapshot(struct keeper *keeper)
{
    remove_tree(keeper->monitor.directory_fd, SNAPSHOT_DIRECTORY);
}
