#include "host/keeper/job_calls.h"

#include "base/io.h"
#include "host/common/api_client.h"
#include "host/common/deadline.h"
#include "host/keeper/agent.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/monitor_process.h"

#include <fcntl.h>
#include <string.h>

/* A pause waits for the guest's disks. */
#define MONITOR_MS 120000
#define INIT_MS    30000

int job_ask_monitor(const char *target, const char *body, struct error *err)
{
    AUTO_FREE char *request = api_format_request(target, body);
    AUTO_CLOSE int fd = monitor_connect(MONITOR_API_SOCKET);
    uint64_t deadline_ns = deadline_after(MONITOR_MS);
    char text[TALK_ANSWER_BYTES];
    size_t length = 0;
    int verdict = 0;

    if (!request || fd < 0 || fcntl(fd, F_SETFL, 0) < 0 ||
        write_full(fd, request, strlen(request)) < 0)
        return error_host(err, "cannot reach the guest's monitor: %m");
    while (verdict == 0) {
        ssize_t got =
            readable_by(fd, deadline_ns) ? read(fd, text + length, sizeof(text) - length) : -1;

        if (got <= 0)
            return error_host(err, "the guest's monitor did not answer");
        length += (size_t)got;
        verdict = api_judge_answer(text, length, NULL, err);
    }
    return verdict < 0 ? -1 : 0;
}

int job_reach_init(struct wire_link *link, struct error *err)
{
    uint64_t deadline_ns = deadline_after(INIT_MS);
    struct greeting greeting = {.due = true};

    *link = (struct wire_link){agent_connect(err)};
    while (link->fd >= 0 && greeting.due) {
        if (!readable_by(link->fd, deadline_ns))
            return error_guest(err, "the guest did not answer in time");
        if (greeting_receive(&greeting, link->fd, err) < 0)
            return error_blame_guest(err);
    }
    return link->fd < 0 ? -1 : 0;
}

int job_ask_init(struct wire_link *link, struct wire_buffer *request, void *storage,
                 struct frame *answer, struct error *err)
{
    link->deadline_ns = deadline_after(INIT_MS);

    bool failed = wire_send(link, request, err) < 0 || wire_receive(link, storage, answer, err) < 0;
    wire_buffer_free(request);
    if (failed || (answer->type == FRAME_ERROR && frame_error(answer, err) < 0))
        return error_blame_guest(err);
    return answer->type == FRAME_OK ? 0 : error_guest(err, "the guest answered out of turn");
}
