#include "host/lib/describe.h"

#include "host/common/deadline.h"
#include "host/common/json_values.h"

json_t *guest_describe(const thimble_guest *guest, const char *view, uint64_t deadline_ns,
                       struct error *err)
{
    struct wire_buffer request = {0};
    struct control_message answer;

    control_begin(&request, CONTROL_DESCRIBE);
    wire_add_text(&request, "view", view);
    AUTO_CLOSE int answer_fd = guest_call(guest, &request, deadline_ns, &answer, err);
    if (answer_fd < 0)
        return NULL;

    AUTO_CLOSE int file_fd = answer.fds[0];
    json_t *description = file_fd < 0 ? json_loads(frame_text(&answer.frame, "json"), 0, NULL)
                                      : json_loadfd(file_fd, 0, NULL);
    if (!description)
        error_set(err, ERROR_HOST, "cannot read what the keeper of guest %s says of it",
                  guest->name);
    return description;
}

char *export_json(json_t *value, struct error *err, struct thimble_error *error)
{
    bool has_value = value != NULL;
    char *text = json_take_export(value, 0);

    if (!text && has_value)
        error_memory(err);
    if (!text)
        error_export(err, error);
    return text;
}

static json_t *describe_soon(const thimble_guest *guest, const char *view, struct error *err)
{
    return guest_describe(guest, view, deadline_after(DESCRIBE_TIMEOUT_MS), err);
}

char *thimble_inspect(thimble_guest *guest, struct thimble_error *error)
{
    struct error err;

    return export_json(describe_soon(guest, VIEW_DETAILS, &err), &err, error);
}

char *thimble_stats(thimble_guest *guest, struct thimble_error *error)
{
    struct error err;
    json_t *usage = describe_soon(guest, VIEW_USAGE, &err);

    if (usage && !json_object_get(usage, "cpu_time_ms")) {
        error_set(&err, ERROR_CONFIG,
                  "guest %s was started by an earlier release, which does not measure its guests; "
                  "start it anew",
                  guest->name);
        json_decref(usage);
        usage = NULL;
    }
    return export_json(usage, &err, error);
}

int thimble_host_port(thimble_guest *guest, unsigned guest_port, struct thimble_error *error)
{
    struct error err;
    json_auto_t *listing = describe_soon(guest, VIEW_LISTING, &err);
    const json_t *ports = json_object_get(listing, "ports");

    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);

        if (json_integer_value(json_object_get(port, "guest_port")) == guest_port)
            return (int)json_integer_value(json_object_get(port, "host_port"));
    }
    if (listing)
        error_set(&err, ERROR_CONFIG, "guest %s does not publish port %u; start it with -p %u",
                  guest->name, guest_port, guest_port);
    return error_export(&err, error);
}
