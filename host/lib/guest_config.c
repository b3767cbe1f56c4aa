#include "host/lib/guest_config.h"

#include "base/io.h"
#include "host/common/keeper_protocol.h"
#include "host/common/own_paths.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define POLICY_MAX_BYTES MIB

const char *thimble_version(void)
{
    return THIMBLE_VERSION;
}

struct frame buffered_frame(const struct wire_buffer *buffer)
{
    struct frame frame = {0};
    struct error ignored;

    wire_parse(buffer->data, buffer->length, FRAME_REQUEST_MAX_BYTES, &frame, &ignored);
    return frame;
}

void add_fields(struct wire_buffer *buffer, const struct frame *frame)
{
    wire_add_bytes(buffer, frame->payload, frame->length);
}

thimble_config *thimble_config_new(struct thimble_error *error)
{
    thimble_config *config = calloc(1, sizeof(*config));
    struct error err;

    if (config) {
        config->progress_fd = -1;
        control_begin(&config->settings, CONTROL_SETTINGS);
        if (!config->settings.failed)
            return config;
    }
    free(config);
    error_memory(&err);
    error_export(&err, error);
    return NULL;
}

void thimble_config_free(thimble_config *config)
{
    if (config)
        wire_buffer_free(&config->settings);
    free(config);
}

void thimble_config_set_progress_fd(thimble_config *config, int fd)
{
    config->progress_fd = fd;
}

int thimble_config_set(thimble_config *config, const char *name, const char *value,
                       struct thimble_error *error)
{
    struct error err;
    const struct thimble_option *option = settings_find(name, &err);

    if (!option || settings_add(&config->settings, option, value ? value : "", NULL, &err) < 0)
        return error_export(&err, error);
    return 0;
}

bool config_has(const thimble_config *config, const char *name)
{
    struct frame frame = buffered_frame(&config->settings);

    return frame_text(&frame, name) != NULL;
}

static int read_policy(const char *path, struct wire_buffer *buffer, struct error *err)
{
    AUTO_FREE char *text = malloc(POLICY_MAX_BYTES + 1);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    char base[PATH_MAX];
    struct stat info;

    if (!text)
        return error_memory(err);
    ssize_t length = fd < 0 ? -1 : read_full(fd, text, POLICY_MAX_BYTES + 1);
    if (length < 0 || fstat(fd, &info) < 0)
        return error_config(err, "cannot read it: %m");
    if ((size_t)length > POLICY_MAX_BYTES)
        return error_config(err, "it is larger than the limit of 1 MiB; name a JSON policy");

    /* A pipe has no directory of its own. */
    if (!S_ISREG(info.st_mode) || !realpath(path, base))
        return policy_parse(text, (size_t)length, NULL, buffer, err);
    strrchr(base, '/')[strrchr(base, '/') == base] = '\0';
    return policy_parse(text, (size_t)length, base, buffer, err);
}

int thimble_config_load_policy(thimble_config *config, const char *path,
                               struct thimble_error *error)
{
    struct frame before = buffered_frame(&config->settings);
    struct wire_buffer after = {0};
    struct error err;

    control_begin(&after, CONTROL_SETTINGS);
    add_fields(&after, &before);
    if (after.failed ? error_memory(&err) : read_policy(path, &after, &err)) {
        wire_buffer_free(&after);
        error_prefix(&err, "policy %s", path);
        return error_export(&err, error);
    }
    wire_buffer_free(&config->settings);
    config->settings = after;
    return 0;
}
