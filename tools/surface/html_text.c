#include "tools/surface/html.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void put_escaped(const char *text)
{
    AUTO_JSON *string = json_string_nocheck(text);
    AUTO_FREE char *line = value_text(string);

    for (const char *next = line; *next; next++) {
        if (strchr("<>&\"'", *next))
            printf("&#%d;", *next);
        else
            putchar(*next);
    }
}

void html(const char *markup, ...)
{
    va_list arguments;

    va_start(arguments, markup);
    while (*markup) {
        if (*markup != '%') {
            putchar(*markup++);
        } else if (markup[1] == 's') {
            put_escaped(va_arg(arguments, const char *));
            markup += strlen("%s");
        } else {
            assert(strncmp(markup, "%zu", strlen("%zu")) == 0);
            printf("%zu", va_arg(arguments, size_t));
            markup += strlen("%zu");
        }
    }
    va_end(arguments);
}

void html_value(const json_t *value)
{
    AUTO_FREE char *text = value_text(value);

    html("%s", text);
}

void html_field(const char *label, const json_t *value)
{
    if (!value || (json_is_array(value) && json_array_size(value) == 0))
        return;
    html("<p class=field><i>%s</i> ", label);
    if (!json_is_array(value))
        html_value(value);
    for_each_item (item, value) {
        html("<code>");
        html_value(item);
        html("</code> ");
    }
    html("</p>\n");
}

void html_count(size_t count, const char *singular)
{
    html("<span class=count><b>%zu</b> %s%s</span>", count, singular, count == 1 ? "" : "s");
}
