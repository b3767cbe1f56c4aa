#include "host/keeper/kept_options.h"

#include "host/common/values.h"

#include <fcntl.h>
#include <string.h>

static bool has_key_among(const char *field, const char *const *keys)
{
    for (; keys && *keys; keys++) {
        const char *rest = skip_prefix(field, *keys);

        if (rest && *rest == '=')
            return true;
    }
    return false;
}

void options_copy_without(struct wire_buffer *options, const struct frame *old,
                          const char *const *left_out)
{
    control_begin(options, CONTROL_SETTINGS);
    for (const char *field = old->payload; field < old->payload + old->length;
         field += strlen(field) + 1) {
        if (!has_key_among(field, left_out))
            wire_add_bytes(options, field, strlen(field) + 1);
    }
}

int kept_options_copy(struct wire_buffer *options, const char *const *left_out, struct error *err)
{
    AUTO_FREE char *storage = NULL;
    struct frame old;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &old, &storage, err) < 0)
        return -1;
    options_copy_without(options, &old, left_out);
    return 0;
}

int kept_options_replace(struct wire_buffer *options, struct error *err)
{
    AUTO_CLOSE int fd = frame_to_file(options, err);

    wire_buffer_free(options);
    if (fd >= 0 && dup3(fd, KEEPER_FD_SETTINGS, O_CLOEXEC) < 0)
        return error_host(err, "cannot keep the guest's options: %m");
    return fd < 0 ? -1 : 0;
}
