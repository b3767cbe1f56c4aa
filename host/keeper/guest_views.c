#include "host/keeper/guest_views.h"

#include "host/common/keeper_protocol.h"
#include "host/keeper/json.h"

#include <string.h>
#include <sys/stat.h>

#define STAT_BLOCK_BYTES 512

static json_t *describe_labels(const struct text_list *labels)
{
    json_t *object = json_object();

    for (size_t i = 0; i < labels->count; i++) {
        const char *label = labels->items[i], *equals = strchrnul(label, '=');

        json_object_setn_new(object, label, (size_t)(equals - label),
                             json_text(equals + (*equals != '\0')));
    }
    return object;
}

static json_t *describe_disks(const struct disks *disks)
{
    static const char *const roles[] = {
        [DISK_ROOT] = "root", [DISK_DATA] = "data", [DISK_SCRATCH] = "scratch"};
    json_t *array = json_array();

    for (size_t i = 0; i < disks->count; i++) {
        const struct guest_disk *disk = &disks->items[i];
        struct stat info;
        bool is_file = fstat(disk->fd, &info) == 0 && S_ISREG(info.st_mode);

        json_array_append_new(
            array, json_pack("{so ss so? sb sb sI so?}", "device",
                             json_sprintf("/dev/vd%c", 'a' + (int)i), "role", roles[disk->role],
                             "path", json_text(disk->name[0] == '/' ? disk->name : NULL),
                             "read_only", disk->read_only, "persistent", disk->persistent,
                             "size_bytes", (json_int_t)disk->size_bytes, "allocated_bytes",
                             is_file ? json_integer(info.st_blocks * STAT_BLOCK_BYTES) : NULL));
    }
    return array;
}

/* Each value of `key`, cut before the first of the characters in `stop`. */
static json_t *values_of(const struct frame *frame, const char *key, const char *stop)
{
    json_t *array = json_array();

    for (const char *text = NULL; (text = frame_next(frame, key, text));)
        json_array_append_new(array, json_prefix(text, strcspn(text, stop)));
    return array;
}

/* As a policy file would have it. NULL if it was not given. */
static json_t *describe_option(const struct frame *given, const struct thimble_option *option)
{
    json_auto_t *values = values_of(given, option->name, settings_is_private(option) ? "=" : "");
    json_t *last = json_array_get(values, json_array_size(values) - 1);

    if (!last)
        return NULL;
    if (!option->value)
        return json_boolean(strcmp(json_string_value(last), "true") == 0);
    return json_incref(settings_is_list(option) ? values : last);
}

/* From the table of options, so that a new one needs nothing here. */
static json_t *describe_options(const struct guest_plan *plan)
{
    const struct thimble_option *option;
    AUTO_FREE char *storage = NULL;
    struct error ignored;
    struct frame given;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &given, &storage, &ignored) < 0)
        return NULL;

    json_t *options = json_object();
    for (size_t i = 0; (option = thimble_config_option(i)); i++)
        json_object_set_new(options, option->name, describe_option(&given, option));
    /* The snapshot that a fork was made from is gone, and was never the user's. */
    if (plan->parent)
        json_object_del(options, "from");
    return options;
}

/* A name comes once, though the image, a file and an option may each have set it. */
static json_t *variable_names(const struct frame *defaults)
{
    json_auto_t *all = values_of(defaults, "env", "="), *seen = json_object();
    json_t *names = json_array();

    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *name = json_array_get(all, i);

        if (!json_object_get(seen, json_string_value(name)))
            json_array_append(names, name);
        json_object_set_new(seen, json_string_value(name), json_true());
    }
    return names;
}

static json_t *describe_commands(int defaults_fd)
{
    AUTO_FREE char *storage = NULL;
    struct error ignored;
    struct frame defaults;

    if (frame_from_file(defaults_fd, CONTROL_DEFAULTS, &defaults, &storage, &ignored) < 0)
        return NULL;
    return json_pack("{so? so? so so so}", "user", json_text(frame_text(&defaults, "user")),
                     "workdir", json_text(frame_text(&defaults, "workdir")), "entrypoint",
                     values_of(&defaults, "entrypoint", ""), "cmd", values_of(&defaults, "cmd", ""),
                     "env", variable_names(&defaults));
}

static void add_details(json_t *guest, const struct view_sources *sources)
{
    const struct guest_plan *plan = sources->plan;

    json_object_set_new(guest, "options", describe_options(plan));
    json_object_set_new(guest, "processes", meter_list_processes(sources->monitor->reactor));
    if (!sources->facts->started)
        return;
    json_object_set_new(guest, "origin", json_string(plan_origin_name(plan)));
    json_object_set_new(guest, "dns", json_texts(&plan->link.dns, ""));
    json_object_set_new(guest, "disks", describe_disks(&plan->disks));
    json_object_set_new(guest, "commands", describe_commands(plan->defaults_fd));
}

static json_t *describe_usage(const struct view_sources *sources)
{
    const struct guest_plan *plan = sources->plan;
    json_t *usage =
        json_pack("{ss ss sI sI}", "name", plan->name, "state", sources->facts->state, "cpus",
                  (json_int_t)plan->cpus, "memory_bytes", (json_int_t)plan->memory_bytes);

    meter_read(sources->meter, monitor_living_pid(sources->monitor));
    json_object_update_new(usage, meter_describe(sources->meter, sources->monitor->reactor));
    return usage;
}

json_t *guest_view(const char *view, const struct view_sources *sources)
{
    if (view && strcmp(view, VIEW_USAGE) == 0)
        return describe_usage(sources);

    json_t *guest = plan_describe_guest(sources->plan, sources->facts);
    if (!view)
        return guest;
    json_object_set_new(guest, "labels", describe_labels(&sources->plan->settings.labels));
    json_object_set_new(guest, "ports", forwards_describe_ports(sources->forwards));
    if (strcmp(view, VIEW_DETAILS) == 0)
        add_details(guest, sources);
    return guest;
}
