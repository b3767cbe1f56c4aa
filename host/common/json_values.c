#include "host/common/json_values.h"

#include "host/common/public_error.h"

#include <limits.h>
#include <string.h>

json_t *json_prefix(const char *text, size_t length)
{
    json_t *exact = json_stringn(text, length);
    char line[PATH_MAX];

    if (exact)
        return exact;
    text_sanitize(line, sizeof(line), text, length);
    return json_string(line);
}

json_t *json_text(const char *text)
{
    return text ? json_prefix(text, strlen(text)) : NULL;
}

json_t *json_time(time_t time)
{
    char text[sizeof("1970-01-01T00:00:00Z")];
    struct tm parts;

    strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&time, &parts));
    return json_string(text);
}

json_t *json_field_number(const struct frame *frame, const char *key)
{
    uint64_t number = frame_number(frame, key, UINT64_MAX);

    return number <= INT64_MAX ? json_integer((json_int_t)number) : NULL;
}

json_t *json_field_texts(const struct frame *frame, const char *key)
{
    json_t *array = json_array();

    for (const char *value = NULL; (value = frame_next(frame, key, value));)
        json_array_append_new(array, json_text(value));
    return array;
}

/* Not json_dumps(): the caller may have given Jansson another allocator than free()'s. */
char *json_take_export(json_t *value, size_t flags)
{
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = length > 0 ? calloc(1, length + 1) : NULL;

    if (text)
        json_dumpb(value, text, length, flags);
    json_decref(value);
    return text;
}
