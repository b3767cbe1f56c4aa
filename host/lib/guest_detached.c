/* The host's side of protocol/detached_protocol.h, but for the reports, which go to the keeper. */
#include "host/lib/guest_detached.h"

#include "host/common/deadline.h"
#include "host/common/json_values.h"
#include "host/lib/guest_copy.h"
#include "host/lib/guest_process.h"
#include "protocol/detached_protocol.h"

#include <signal.h>

/* How long the guest may take over a list, or to confirm a signal. */
#define ANSWER_TIMEOUT_MS 60000
/* With room for a later init's limits. */
#define ENTRIES_MAX     (4 * (DETACHED_RUNNING_MAX + DETACHED_ENDED_MAX))
#define ENTRY_MAX_BYTES (2 * DETACHED_ARGUMENTS_BYTES)

static json_t *describe_entry(const struct frame *entry)
{
    bool has_ended = frame_text(entry, "ended_ns") != NULL;
    time_t started = (time_t)(frame_number(entry, "started_ns", 0) / NS_PER_S);
    time_t ended = (time_t)(frame_number(entry, "ended_ns", 0) / NS_PER_S);

    return json_pack(
        "{so? ss so? so sb so so? so? so? sb so? so?}", "id", json_field_number(entry, "id"),
        "state", has_ended ? "exited" : "running", "pid", json_field_number(entry, "pid"),
        "arguments", json_field_texts(entry, "arg"), "truncated",
        frame_text(entry, "truncated") != NULL, "started", json_time(started), "ended",
        has_ended ? json_time(ended) : NULL, "status", json_field_number(entry, "status"), "signal",
        json_field_number(entry, "signal"), "out_of_memory",
        frame_text(entry, "out_of_memory") != NULL, "output_bytes",
        json_field_number(entry, "output_bytes"), "dropped_bytes",
        json_field_number(entry, "dropped_bytes"));
}

static int receive_entries(struct wire_link *link, json_t *list, struct error *err)
{
    AUTO_FREE char *storage = malloc(WIRE_FRAME_BYTES);
    struct frame frame;

    if (!storage)
        return error_memory(err);
    while (wire_receive(link, storage, &frame, err) == 0) {
        if (frame.type == FRAME_OK)
            return 0;
        if (frame.type == FRAME_ERROR)
            return exchange_take_error(&frame, "list detached commands", err);
        if (frame.type != FRAME_ENTRY || frame.length > ENTRY_MAX_BYTES ||
            json_array_size(list) == ENTRIES_MAX)
            return error_guest(err, "the guest sent an impossible list of commands");
        if (json_array_append_new(list, describe_entry(&frame)) < 0)
            return error_memory(err);
    }
    return -1;
}

json_t *detached_fetch_list(struct wire_link *link, struct error *err)
{
    struct frame_header request = wire_header(FRAME_LIST, 0);
    json_t *list = json_array();

    if (wire_send_bytes(link, &request, sizeof(request), err) == 0 &&
        receive_entries(link, list, err) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static char *list_attached(const thimble_guest *guest, const struct attachment *attachment,
                           struct error *err)
{
    struct wire_link link = {attachment->fd, deadline_after(ANSWER_TIMEOUT_MS)};
    json_t *list = NULL;

    if (!attachment->greeting || attachment_read_greeting(attachment, &link, err) == 0)
        list = detached_fetch_list(&link, err);
    if (!list) {
        attachment_explain(guest, attachment, link.failure, err);
        return NULL;
    }

    char *text = json_take_export(list, JSON_ENSURE_ASCII);
    if (!text)
        error_memory(err);
    return text;
}

char *thimble_detached_list(thimble_guest *guest, struct thimble_error *error)
{
    struct attachment attachment;
    struct error err;
    char *text = guest_attach(guest, NEVER_NS, &attachment, &err) < 0
                     ? NULL
                     : list_attached(guest, &attachment, &err);

    attachment_close(&attachment);
    if (!text)
        error_export(&err, error);
    return text;
}

static thimble_process *watch_command(thimble_guest *guest, unsigned long long id, unsigned flags,
                                      int signal_number, struct thimble_error *error)
{
    struct wire_buffer request = {0};
    struct attachment attachment;
    struct error err;

    if (guest_attach(guest, NEVER_NS, &attachment, &err) < 0) {
        attachment_close(&attachment);
        error_export(&err, error);
        return NULL;
    }
    wire_begin(&request, FRAME_WATCH);
    wire_add_number(&request, "id", id);
    wire_add_number(&request, "signal", (uint64_t)signal_number);
    wire_add_text(&request, "output", flags & THIMBLE_WATCH_OUTPUT ? "1" : NULL);
    wire_add_text(&request, "wait", flags & THIMBLE_WATCH_WAIT ? "1" : NULL);

    thimble_process *process = process_watch(guest, &request, &attachment, &err);
    if (!process)
        error_export(&err, error);
    return process;
}

thimble_process *thimble_detached_watch(thimble_guest *guest, unsigned long long id, unsigned flags,
                                        struct thimble_error *error)
{
    struct error err;

    if (!(flags & ~(THIMBLE_WATCH_OUTPUT | THIMBLE_WATCH_WAIT)))
        return watch_command(guest, id, flags, 0, error);
    error_set(&err, ERROR_CONFIG, "unknown flags %#x", flags);
    error_export(&err, error);
    return NULL;
}

static int await_signal(thimble_process *process, struct thimble_error *error)
{
    struct error err;
    size_t length;
    char byte;
    int event = thimble_process_read(process, &byte, 1, &length, ANSWER_TIMEOUT_MS, error);

    if (event < 0 || event == THIMBLE_EVENT_EXIT)
        return event < 0 ? -1 : 0;
    error_guest(&err, "%s; `thimble stop` ends the whole guest",
                thimble_process_id(process) ? "the command has had the signal, but does not end"
                                            : "the guest does not answer");
    return error_export(&err, error);
}

int thimble_detached_kill(thimble_guest *guest, unsigned long long id, int signal_number,
                          struct thimble_error *error)
{
    struct error err;

    if (signal_number <= 0 || signal_number >= NSIG) {
        error_set(&err, ERROR_CONFIG, "there is no signal %d", signal_number);
        return error_export(&err, error);
    }

    thimble_process *process = watch_command(
        guest, id, signal_number == SIGKILL ? THIMBLE_WATCH_WAIT : 0, signal_number, error);
    int result = process ? await_signal(process, error) : -1;
    thimble_process_close(process);
    return result;
}
