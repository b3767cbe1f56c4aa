#include "host/cli/json_show.h"

#include "host/common/public_error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define SHELL_SPECIALS " \t\n\r\"'\\$`&|;<>()*?[]{}#~!"

const char *text_member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "-";
}

long long number_member(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

void show(struct shown_line *line, const char *format, ...)
{
    char text[SHOWN_LINE_BYTES], *end = line->text + line->length;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_sanitize(end, sizeof(line->text) - line->length, text, strlen(text));
    line->length += strlen(end);
}

void show_value(struct shown_line *line, const json_t *value)
{
    const char *text = json_string_value(value);

    if (!text) {
        AUTO_FREE char *json = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);

        show(line, "%s", json ?: "null");
    } else if (text[0] && !strpbrk(text, SHELL_SPECIALS)) {
        show(line, "%s", text);
    } else {
        for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1)
            show(line, "'%.*s'\\'", (int)(quote - text), text);
        show(line, "'%s'", text);
    }
}

void show_arguments(struct shown_line *line, const json_t *command)
{
    const json_t *arguments = json_object_get(command, "arguments");

    for (size_t i = 0; i < json_array_size(arguments); i++) {
        show(line, "%s", i > 0 ? " " : "");
        show_value(line, json_array_get(arguments, i));
    }
    if (json_is_true(json_object_get(command, "truncated")))
        show(line, " ...");
}
