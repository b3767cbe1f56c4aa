#include "host/keeper/monitor_calls.h"

#include "host/common/api_client.h"
#include "host/common/own_paths.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/monitor_process.h"

#include <string.h>

#define SAVE(kind) "{\"snapshot_dir\":\"" MONITOR_SNAPSHOT "\"," kind "}"

static const char *const requests[][2] = {
    [CALL_PAUSE] = {"PATCH /vm", "{\"state\":\"Paused\"}"},
    [CALL_RESUME] = {"PATCH /vm", "{\"state\":\"Resumed\"}"},
    [CALL_SAVE_FULL] = {"PUT /snapshot/create", SAVE("\"snapshot_type\":\"Full\"")},
    [CALL_SAVE_DIFF] = {"PUT /snapshot/create", SAVE("\"snapshot_type\":\"Diff\"")},
    [CALL_SAVE_TRANSIENT] = {"PUT /snapshot/create", SAVE("\"transient\":true")},
};

char *monitor_call_text(enum monitor_call call)
{
    return api_format_request(requests[call][0], requests[call][1]);
}

static enum step_result send_call(struct monitor_calls *calls, enum monitor_call call,
                                  struct error *err)
{
    char *text = monitor_call_text(call);
    struct wire_buffer request = {(uint8_t *)text, text ? strlen(text) : 0, .failed = !text};
    int fd = monitor_connect(MONITOR_API_SOCKET);

    if (fd >= 0)
        return talk_start(&calls->talk, fd, false, &request, err);
    free(text);
    return error_host(err, "cannot reach the guest's monitor: %m");
}

static int judge_answer(struct talk *talk, struct error *err)
{
    int verdict = api_judge_answer(talk->received, talk->length, NULL, err);

    /* The monitor saves in the state directory first, wherever a snapshot is to go. */
    if (verdict < 0 &&
        (strstr(err->message, strerror(ENOSPC)) || strstr(err->message, strerror(EDQUOT))))
        return blame_state_directory(err);
    return verdict;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): talk_rules sets the type. */
static void take_end(struct talk *talk, int *fd, const struct error *err)
{
    struct monitor_calls *calls = CONTAINER_OF(talk, struct monitor_calls, talk);
    enum monitor_call next = calls->queued;
    struct error failure;

    (void)fd;
    calls->queued = CALL_NONE;
    if (next != CALL_NONE) {
        if (send_call(calls, next, &failure) == STEP_PENDING)
            return;
        err = &failure;
    }
    if (calls->is_awaited) {
        calls->is_awaited = false;
        calls->listener->ended(calls->listener, err);
    }
}

void monitor_calls_init(struct monitor_calls *calls, struct reactor *reactor,
                        struct step_listener *listener)
{
    static const struct talk_rules rules = {"the guest's monitor", judge_answer, take_end};

    calls->listener = listener;
    talk_init(&calls->talk, reactor, &rules);
}

enum step_result monitor_calls_make(struct monitor_calls *calls, enum monitor_call call,
                                    struct error *err)
{
    if (calls->talk.is_active)
        calls->queued = call;
    else if (send_call(calls, call, err) == STEP_FAILED)
        return STEP_FAILED;
    calls->is_awaited = true;
    return STEP_PENDING;
}

void monitor_calls_give_up(struct monitor_calls *calls)
{
    calls->is_awaited = false;
    calls->queued = CALL_NONE;
}

void monitor_calls_close(struct monitor_calls *calls)
{
    monitor_calls_give_up(calls);
    talk_cancel(&calls->talk);
}
