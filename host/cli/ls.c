#include "host/cli/ports.h"
#include "host/cli/selection.h"
#include "host/common/public_error.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define ROW "%-*s  %-7s  %4s  %7s  %-15s  %-20s  %-*s%s%s\n"
/* A longer list of ports pushes only its own row's last column to the right. */
#define PORTS_COLUMN_MAX 50

struct ls_widths {
    int name;
    int ports; /* 0 if no guest has a port, and the column is left out. */
};

static void print_row(const json_t *guest, struct ls_widths widths)
{
    const char *address = json_string_value(json_array_get(json_object_get(guest, "addresses"), 0));
    const char *source = text_member(guest, "source");
    char cpus_text[24] = "-", memory_text[24] = "-", source_text[PATH_MAX];
    AUTO_FREE char *ports = widths.ports ? ports_text(guest) : NULL;

    if (number_member(guest, "cpus") > 0) {
        snprintf(cpus_text, sizeof(cpus_text), "%lld", number_member(guest, "cpus"));
        snprintf(memory_text, sizeof(memory_text), "%lldM",
                 number_member(guest, "memory_bytes") / (long long)MIB);
    }
    text_sanitize(source_text, sizeof(source_text), source, strlen(source));
    printf(ROW, widths.name, text_member(guest, "name"), text_member(guest, "state"), cpus_text,
           memory_text, address ? address : "-", text_member(guest, "started"), widths.ports,
           ports ? ports : "", widths.ports ? "  " : "", source_text);
}

static int ports_column_width(const json_t *guests)
{
    size_t width = 0;

    for (size_t i = 0; i < json_array_size(guests); i++) {
        AUTO_FREE char *ports = ports_text(json_array_get(guests, i));

        if (ports && strcmp(ports, "-") != 0)
            width = max_u64(width, min_u64(strlen(ports), PORTS_COLUMN_MAX));
    }
    return (int)width;
}

static void print_table(const json_t *guests)
{
    struct ls_widths widths = {name_column_width(guests), ports_column_width(guests)};

    printf(ROW, widths.name, "NAME", "STATE", "CPUS", "MEMORY", "ADDRESS", "STARTED", widths.ports,
           widths.ports ? "PORTS" : "", widths.ports ? "  " : "", "SOURCE");
    for (size_t i = 0; i < json_array_size(guests); i++)
        print_row(json_array_get(guests, i), widths);
}

int command_ls(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print a JSON array"},
        {"quiet", NULL, "print only the names"},
        FLAG_LABEL_FILTER,
        {0},
    };
    static const struct syntax syntax = {"", "List this user's guests.", flags};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    json_auto_t *guests = select_guests(&invocation);
    if (!guests)
        return EXIT_FAILED;
    if (invocation_flag(&invocation, "json")) {
        json_dumpf(guests, stdout, 0);
        putchar('\n');
    } else if (invocation_flag(&invocation, "quiet")) {
        for (size_t i = 0; i < json_array_size(guests); i++)
            puts(text_member(json_array_get(guests, i), "name"));
    } else {
        print_table(guests);
    }
    return 0;
}
