#include "host/image/tool/configuration.h"

#include "host/image/tool/bundle.h"

#include <signal.h>
#include <string.h>
#include <strings.h>

/* As Docker numbers them, whatever the C library. */
#define REAL_TIME_FIRST 34
#define REAL_TIME_LAST  64

static const char *skip_word(const char *text, const char *word)
{
    return strncasecmp(text, word, strlen(word)) == 0 ? text + strlen(word) : NULL;
}

/* `base` plus the number in `text`, which may be empty. Returns 0 if that is no signal. */
static int signal_near(int base, const char *text)
{
    char *end;
    long offset = strtol(text, &end, 10);

    return *end || offset <= -base || offset > REAL_TIME_LAST - base ? 0 : base + (int)offset;
}

/* "SIGQUIT", "quit", "3" or "SIGRTMIN+3". Returns 0 for what is no signal. */
static int parse_signal(const char *text)
{
    static const struct {
        const char *name;
        int number;
    } aliases[] = {{"CLD", SIGCHLD}, {"IO", SIGIO}, {"IOT", SIGABRT}};
    const char *name = skip_word(text, "SIG") ?: text;
    const char *offset;

    for (int number = 1; number < REAL_TIME_FIRST; number++) {
        if (sigabbrev_np(number) && strcasecmp(name, sigabbrev_np(number)) == 0)
            return number;
    }
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++) {
        if (strcasecmp(name, aliases[i].name) == 0)
            return aliases[i].number;
    }
    if ((offset = skip_word(name, "RTMIN")))
        return signal_near(REAL_TIME_FIRST, offset);
    if ((offset = skip_word(name, "RTMAX")))
        return signal_near(REAL_TIME_LAST, offset);
    return signal_near(0, text);
}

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
