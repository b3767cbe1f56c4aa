#include "host/lib/notes.h"

#include <string.h>

/* The parts of a note, which must fit in CONTROL_MESSAGE_BYTES together. */
#define NOTED_ARGUMENTS_BYTES 4096
#define NOTED_VARIABLES_BYTES 2048
#define NOTED_TEXT_BYTES      512
#define NOTED_PATH_BYTES      4000

static void send_note(const struct attachment *attachment, struct wire_buffer *note)
{
    if (attachment->wants_notes)
        control_send(attachment->token_fd, note, NULL, 0, MSG_DONTWAIT);
    else
        wire_buffer_free(note);
}

/* Returns whether they all fitted. */
static bool add_variable_names(struct wire_buffer *note, const struct frame *request)
{
    size_t limit = note->length + NOTED_VARIABLES_BYTES;

    for (const char *value = NULL; (value = frame_next(request, "env", value));) {
        size_t length = strcspn(value, "=");

        if (note->length + sizeof("env=") + length > limit)
            return false;
        wire_add_cut_text(note, "env", value, length);
    }
    return true;
}

void note_command(const struct attachment *attachment, const struct frame *request)
{
    static const char *const copied[] = {"dir", "user", "detach", "tag", "memory_bytes", "pids"};
    struct wire_buffer note = {0};

    if (!attachment->wants_notes)
        return;
    control_begin(&note, CONTROL_NOTE_COMMAND);
    bool is_whole = wire_add_values(&note, request, "arg", NOTED_ARGUMENTS_BYTES);
    is_whole &= add_variable_names(&note, request);
    for (size_t i = 0; i < ARRAY_SIZE(copied); i++)
        is_whole &=
            wire_add_cut_text(&note, copied[i], frame_text(request, copied[i]), NOTED_TEXT_BYTES);
    wire_add_text(&note, "truncated", is_whole ? NULL : "1");
    send_note(attachment, &note);
}

void note_detached(const struct attachment *attachment, uint64_t id)
{
    struct wire_buffer note = {0};

    control_begin(&note, CONTROL_NOTE_DETACHED);
    wire_add_number(&note, "id", id);
    send_note(attachment, &note);
}

void note_exit_status(const struct attachment *attachment, const struct thimble_status *status,
                      bool out_of_memory)
{
    struct wire_buffer note = {0};

    control_begin(&note, CONTROL_NOTE_END);
    wire_add_text(&note, "outcome", status->timed_out ? "timeout" : "exited");
    wire_add_number(&note, "status", (uint64_t)status->code);
    if (status->signal)
        wire_add_number(&note, "signal", (uint64_t)status->signal);
    wire_add_text(&note, "out_of_memory", out_of_memory ? "1" : NULL);
    wire_add_text(&note, "message", status->message[0] ? status->message : NULL);
    send_note(attachment, &note);
}

void note_copy(const struct attachment *attachment, bool is_inward, const char *host_path,
               const char *guest_path)
{
    struct wire_buffer note = {0};
    char absolute[PATH_MAX];
    struct error ignored;

    if (host_path && path_absolute(host_path, NULL, absolute, &ignored) == 0)
        host_path = absolute;
    control_begin(&note, CONTROL_NOTE_COPY);
    wire_add_text(&note, "inward", is_inward ? "1" : NULL);
    bool is_whole = wire_add_cut_text(&note, "host_path", host_path, NOTED_PATH_BYTES);
    is_whole &= wire_add_cut_text(&note, "guest_path", guest_path, NOTED_PATH_BYTES);
    wire_add_text(&note, "truncated", is_whole ? NULL : "1");
    send_note(attachment, &note);
}

void note_copied(const struct attachment *attachment, const struct copy_totals *totals)
{
    struct wire_buffer note = {0};

    control_begin(&note, CONTROL_NOTE_END);
    wire_add_text(&note, "outcome", "done");
    wire_add_number(&note, "entries", totals->entries);
    wire_add_number(&note, "bytes", totals->bytes);
    send_note(attachment, &note);
}

void note_failure(const struct attachment *attachment, const struct error *err)
{
    struct wire_buffer note = {0};

    control_begin(&note, CONTROL_NOTE_END);
    wire_add_text(&note, "outcome", "failed");
    wire_add_text(&note, "message", err->message);
    send_note(attachment, &note);
}
