/* Replaces a guest's rules, and tells what they have refused. */
#include "host/common/deadline.h"
#include "host/common/json_values.h"
#include "host/lib/describe.h"
#include "host/lib/guest_config.h"
#include "host/lib/guest_copy.h"
#include "host/lib/guest_process.h"

#include <string.h>

#define SETUP_TIMEOUT_MS 60000

static int ask_init(struct wire_link *link, const struct frame *fields, struct error *err)
{
    AUTO_FREE char *storage = malloc(WIRE_FRAME_BYTES);
    struct wire_buffer request = {0};
    struct frame answer;

    wire_begin(&request, FRAME_EGRESS);
    add_fields(&request, fields);
    int result = storage ? wire_send(link, &request, err) : error_memory(err);
    wire_buffer_free(&request);
    if (result < 0 || wire_receive(link, storage, &answer, err) < 0)
        return -1;
    return answer.type == FRAME_OK
               ? 0
               : exchange_take_error(&answer, "take --allow without --net", err);
}

static int set_up_guest(const thimble_guest *guest, const struct frame *fields, struct error *err)
{
    struct attachment attachment;
    int result = guest_attach(guest, NEVER_NS, &attachment, err);
    struct wire_link link = {attachment.fd, deadline_after(SETUP_TIMEOUT_MS)};

    if (result == 0 &&
        ((attachment.greeting && attachment_read_greeting(&attachment, &link, err) < 0) ||
         ask_init(&link, fields, err) < 0))
        result = attachment_explain(guest, &attachment, link.failure, err);
    attachment_close(&attachment);
    return result;
}

static int write_rules(const thimble_config *config, struct error *err)
{
    struct frame given = config ? buffered_frame(&config->settings) : (struct frame){0};
    struct wire_buffer rules = {0};

    if (config && config->settings.failed)
        return error_memory(err);
    for (size_t at = 0; at < given.length; at += strlen(given.payload + at) + 1) {
        const char *field = given.payload + at;

        if (!skip_prefix(field, "allow=") && !skip_prefix(field, "deny="))
            return error_config(err,
                                "only allow and deny can change in a running guest; leave out %.*s",
                                (int)strcspn(field, "="), field);
    }
    control_begin(&rules, CONTROL_SETTINGS);
    if (config)
        add_fields(&rules, &given);

    int fd = frame_to_file(&rules, err);
    wire_buffer_free(&rules);
    return fd;
}

int thimble_set_rules(thimble_guest *guest, const thimble_config *config,
                      struct thimble_error *error)
{
    struct wire_buffer request = {0};
    struct control_message answer;
    struct error err;
    AUTO_CLOSE int rules_fd = write_rules(config, &err);

    if (rules_fd < 0)
        return error_export(&err, error);
    control_begin(&request, CONTROL_SET_RULES);

    AUTO_CLOSE int answer_fd = guest_call_with(guest, &request, rules_fd, NEVER_NS, &answer, &err);
    if (answer_fd < 0 || (answer.frame.length > 0 && set_up_guest(guest, &answer.frame, &err) < 0))
        return error_export(&err, error);
    return 0;
}

char *thimble_process_refusals(thimble_process *process, struct thimble_error *error)
{
    uint64_t since_ns = process->attachment.relayed_since_ns;
    struct wire_buffer request = {0};
    struct control_message answer;
    struct error err;

    error_memory(&err);
    if (!since_ns)
        return export_json(json_array(), &err, error);
    control_begin(&request, CONTROL_REFUSALS);
    wire_add_number(&request, "since_ns", since_ns);

    AUTO_CLOSE int fd =
        guest_call(process->guest, &request, deadline_after(DESCRIBE_TIMEOUT_MS), &answer, &err);
    return export_json(fd < 0 ? NULL : json_field_texts(&answer.frame, "message"), &err, error);
}
