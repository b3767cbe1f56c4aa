#include "host/common/labels.h"

#include "host/common/public_error.h"

#include <stdio.h>
#include <string.h>

int label_check(const char *text, struct error *err)
{
    size_t length = strlen(text), key_length = strcspn(text, "=");
    char printable[LABEL_MAX_BYTES + 1];

    if (length > LABEL_MAX_BYTES)
        return error_config(err, "\"%.30s...\" is longer than the limit of %d bytes; shorten it",
                            text, LABEL_MAX_BYTES);
    if (key_length == 0 || memchr(text, ' ', key_length))
        return error_config(
            err, "\"%.100s\" does not start with a key of one word; write KEY=VALUE", text);
    text_sanitize(printable, sizeof(printable), text, length);
    if (strcmp(printable, text) != 0)
        return error_config(
            err, "\"%.100s\" has a control character or is not UTF-8; use plain text", printable);
    return 0;
}

int value_label(struct value *value, struct error *err)
{
    if (label_check(value->text, err) < 0)
        return -1;
    if (!strchr(value->text, '=')) {
        snprintf(value->storage, sizeof(value->storage), "%s=", value->text);
        value->text = value->storage;
    }
    return 0;
}

static bool has_key_of(const struct frame *options, const char *label)
{
    for (const char *other = NULL; (other = frame_next(options, "label", other));) {
        if (strncmp(other, label, strcspn(label, "=") + 1) == 0)
            return true;
    }
    return false;
}

void labels_inherit(struct wire_buffer *buffer, const struct frame *parent,
                    const struct frame *given)
{
    for (const char *label = NULL; (label = frame_next(parent, "label", label));)
        wire_add_text(buffer, "label", has_key_of(given, label) ? NULL : label);
}
