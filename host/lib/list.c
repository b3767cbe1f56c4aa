#include "host/common/deadline.h"
#include "host/common/registry.h"
#include "host/lib/guest.h"

#include <jansson.h>
#include <string.h>

/* For all guests together. One whose keeper does not answer by then is listed as busy. */
#define DESCRIBE_TIMEOUT_MS 5000
/* For each guest after that. */
#define DESCRIBE_LEAST_MS 200

static void add_in_order(const char *name, void *names)
{
    size_t index = json_array_size(names);

    while (index > 0 && strcmp(json_string_value(json_array_get(names, index - 1)), name) > 0)
        index--;
    json_array_insert_new(names, index, json_string(name));
}

/* NULL if the guest has gone. */
static json_t *describe(int registry_fd, const char *name, uint64_t deadline_ns)
{
    struct wire_buffer request = {0};
    struct control_message answer;
    struct error err;

    AUTO_CLOSE int fd = registry_connect(registry_fd, name, &err);
    if (fd >= 0) {
        thimble_guest guest = {.fd = fd};

        control_begin(&request, CONTROL_DESCRIBE);
        AUTO_CLOSE int answer_fd = guest_call(&guest, &request, deadline_ns, &answer, &err);
        if (answer_fd >= 0)
            return json_loads(frame_text(&answer.frame, "json"), 0, NULL);
    }
    if (!registry_is_held(registry_fd, name))
        return NULL;
    return json_pack("{ss ss}", "name", name, "state", "busy");
}

static json_t *describe_all(int registry_fd)
{
    uint64_t deadline_ns = deadline_after(DESCRIBE_TIMEOUT_MS);
    json_t *names = json_array(), *guests = json_array();

    if (registry_fd >= 0)
        registry_sweep(registry_fd, add_in_order, names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *guest = describe(registry_fd, json_string_value(json_array_get(names, i)),
                                 max_u64(deadline_ns, deadline_after(DESCRIBE_LEAST_MS)));

        if (guest)
            json_array_append_new(guests, guest);
    }
    json_decref(names);
    return guests;
}

char *thimble_list(struct thimble_error *error)
{
    struct error err;
    AUTO_CLOSE int registry_fd = registry_open(false, &err);

    if (registry_fd < 0 && error_code(&err) != THIMBLE_ERROR_NOT_FOUND) {
        error_export(&err, error);
        return NULL;
    }

    /* Not json_dumps(): the caller may have given Jansson another allocator than free()'s. */
    json_t *guests = describe_all(registry_fd);
    size_t length = json_dumpb(guests, NULL, 0, 0);
    char *text = length > 0 ? calloc(1, length + 1) : NULL;
    if (text) {
        json_dumpb(guests, text, length, 0);
    } else {
        error_memory(&err);
        error_export(&err, error);
    }
    json_decref(guests);
    return text;
}
