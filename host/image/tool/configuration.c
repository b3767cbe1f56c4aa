#include "host/image/tool/configuration.h"

#include "host/common/signal_names.h"
#include "host/image/tool/bundle.h"

#include <string.h>

static void add_list(struct wire_buffer *settings, const char *key, const json_t *list)
{
    wire_add_text(settings, key, json_string_value(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        wire_add_text(settings, key, json_string_value(json_array_get(list, i)));
}

static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

int configuration_add_settings(const json_t *configuration, struct wire_buffer *settings,
                               struct error *err)
{
    const json_t *run = json_object_get(configuration, "config");
    const char *stop_signal = unless_empty(text_at(run, "StopSignal"));

    add_list(settings, "env", json_object_get(run, "Env"));
    add_list(settings, "entrypoint", json_object_get(run, "Entrypoint"));
    add_list(settings, "cmd", json_object_get(run, "Cmd"));
    wire_add_text(settings, "user", unless_empty(text_at(run, "User")));
    wire_add_text(settings, "workdir", unless_empty(text_at(run, "WorkingDir")));
    if (!stop_signal)
        return 0;
    int number = parse_signal(stop_signal);
    if (number == 0)
        return error_config(err,
                            "its StopSignal \"%.40s\" is no signal: build it with one such as "
                            "SIGTERM",
                            stop_signal);
    wire_add_number(settings, "stop_signal", (uint64_t)number);
    return 0;
}

int configuration_add_volumes(const json_t *configuration, struct rootfs *rootfs, struct error *err)
{
    json_t *volumes = json_object_get(json_object_get(configuration, "config"), "Volumes");
    const char *path;
    json_t *unused;

    json_object_foreach(volumes, path, unused)
    {
        if (rootfs_make_directories(rootfs, path, err) < 0)
            return error_prefix(err, "its volume \"%.300s\"", path);
    }
    return 0;
}
