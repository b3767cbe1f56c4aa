#include "host/keeper/argument_list.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Takes over `text`; NULL is a failure to allocate it. */
static void append(struct arguments *arguments, char *text)
{
    char **items = text ? reallocarray(arguments->items, arguments->count + 2, sizeof(text)) : NULL;

    if (!items) {
        arguments->failed = true;
        free(text);
        return;
    }
    items[arguments->count++] = text;
    items[arguments->count] = NULL;
    arguments->items = items;
}

void arguments_add(struct arguments *arguments, const char *format, ...)
{
    va_list values;
    char *text;

    va_start(values, format);
    append(arguments, vasprintf(&text, format, values) < 0 ? NULL : text);
    va_end(values);
}

void arguments_add_flag(struct arguments *arguments, const char *flag, const char *value)
{
    if (!value)
        return;
    append(arguments, strdup(flag));
    append(arguments, strdup(value));
}

void arguments_extend(struct arguments *arguments, const char *format, ...)
{
    va_list values;
    char *more;

    va_start(values, format);
    arguments->failed |= vasprintf(&more, format, values) < 0;
    va_end(values);
    if (arguments->failed)
        return;

    char *start = arguments->items[--arguments->count];
    arguments_add(arguments, "%s%s", start, more);
    free(start);
    free(more);
}

void arguments_free(struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->count; i++)
        free(arguments->items[i]);
    free(arguments->items);
}
