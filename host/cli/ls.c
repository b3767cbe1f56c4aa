#include "host/cli/flags.h"
#include "host/common/public_error.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define ROW "%-*s  %-7s  %4s  %7s  %-15s  %-20s  %s\n"

static const char *text_or(const json_t *value, const char *fallback)
{
    return json_is_string(value) ? json_string_value(value) : fallback;
}

static const char *name_of(const json_t *guest)
{
    return text_or(json_object_get(guest, "name"), "-");
}

static void print_row(const json_t *guest, int name_width)
{
    json_int_t cpus = json_integer_value(json_object_get(guest, "cpus"));
    json_int_t memory_bytes = json_integer_value(json_object_get(guest, "memory_bytes"));
    const char *source = text_or(json_object_get(guest, "source"), "-");
    char cpus_text[24] = "-", memory_text[24] = "-", source_text[PATH_MAX];

    if (cpus > 0) {
        snprintf(cpus_text, sizeof(cpus_text), "%lld", (long long)cpus);
        snprintf(memory_text, sizeof(memory_text), "%lldM", (long long)(memory_bytes / MIB));
    }
    text_sanitize(source_text, sizeof(source_text), source, strlen(source));
    printf(ROW, name_width, name_of(guest), text_or(json_object_get(guest, "state"), "-"),
           cpus_text, memory_text,
           text_or(json_array_get(json_object_get(guest, "addresses"), 0), "-"),
           text_or(json_object_get(guest, "started"), "-"), source_text);
}

static void print_table(const json_t *guests)
{
    size_t width = strlen("NAME");

    for (size_t i = 0; i < json_array_size(guests); i++)
        width = max_u64(width, strlen(name_of(json_array_get(guests, i))));
    printf(ROW, (int)width, "NAME", "STATE", "CPUS", "MEMORY", "ADDRESS", "STARTED", "SOURCE");
    for (size_t i = 0; i < json_array_size(guests); i++)
        print_row(json_array_get(guests, i), (int)width);
}

int command_ls(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print a JSON array"},
        {"quiet", NULL, "print only the names"},
        {0},
    };
    static const struct syntax syntax = {"", "List this user's guests.", flags};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    AUTO_FREE char *text = thimble_list(&error);
    if (!text)
        return report(&error);

    json_t *guests = json_loads(text, 0, NULL);
    if (invocation_flag(&invocation, "json")) {
        puts(text);
    } else if (invocation_flag(&invocation, "quiet")) {
        for (size_t i = 0; i < json_array_size(guests); i++)
            puts(name_of(json_array_get(guests, i)));
    } else {
        print_table(guests);
    }
    json_decref(guests);
    return 0;
}
