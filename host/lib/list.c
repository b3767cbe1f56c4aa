#include "host/common/deadline.h"
#include "host/common/labels.h"
#include "host/common/registry.h"
#include "host/lib/describe.h"
#include "host/lib/revival.h"

#include <string.h>

/*
 * All guests share one DESCRIBE_TIMEOUT_MS, and then each gets this. One whose keeper does not
 * answer in time is listed as busy.
 */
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
    struct error err;

    AUTO_CLOSE int fd = registry_connect(registry_fd, name, &err);
    json_t *guest =
        fd < 0 ? NULL : guest_describe(&(thimble_guest){.fd = fd}, VIEW_LISTING, deadline_ns, &err);
    if (!guest && error_code(&err) != THIMBLE_ERROR_BUSY)
        guest = revival_describe(registry_fd, name);
    if (guest)
        return guest;
    if (!registry_is_held(registry_fd, name))
        return NULL;
    return json_pack("{ss ss}", "name", name, "state", "busy");
}

static bool has_labels(const json_t *guest, const char *const *wanted)
{
    for (; wanted && *wanted; wanted++) {
        const char *equals = strchrnul(*wanted, '=');
        const char *value = json_string_value(json_object_getn(
            json_object_get(guest, "labels"), *wanted, (size_t)(equals - *wanted)));

        if (!value || (*equals && strcmp(value, equals + 1) != 0))
            return false;
    }
    return true;
}

static json_t *describe_all(int registry_fd, const char *const *labels)
{
    uint64_t deadline_ns = deadline_after(DESCRIBE_TIMEOUT_MS);
    json_t *names = json_array(), *guests = json_array();

    if (registry_fd >= 0)
        registry_sweep(registry_fd, add_in_order, names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_auto_t *guest = describe(registry_fd, json_string_value(json_array_get(names, i)),
                                      max_u64(deadline_ns, deadline_after(DESCRIBE_LEAST_MS)));

        if (guest && has_labels(guest, labels))
            json_array_append(guests, guest);
    }
    json_decref(names);
    return guests;
}

static json_t *list_guests(const char *const *labels, struct error *err)
{
    for (const char *const *label = labels; label && *label; label++) {
        if (label_check(*label, err) < 0) {
            error_prefix(err, "label");
            return NULL;
        }
    }

    AUTO_CLOSE int registry_fd = registry_open(false, err);
    if (registry_fd < 0 && error_code(err) != THIMBLE_ERROR_NOT_FOUND)
        return NULL;

    json_t *guests = describe_all(registry_fd, labels);
    if (!guests)
        error_memory(err);
    return guests;
}

char *thimble_list_labelled(const char *const *labels, struct thimble_error *error)
{
    struct error err;

    return export_json(list_guests(labels, &err), &err, error);
}

char *thimble_list(struct thimble_error *error)
{
    return thimble_list_labelled(NULL, error);
}
