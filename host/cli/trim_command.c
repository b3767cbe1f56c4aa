/* `thimble trim`. */
#include "host/cli/selection.h"

#include <limits.h>
#include <stdio.h>

/* Returns NULL after a complaint, and sets *status then. */
static json_t *trim(const char *name, int *status)
{
    struct thimble_error error;
    thimble_guest *guest = thimble_open(name, &error);
    AUTO_FREE char *text = guest ? thimble_trim(guest, &error) : NULL;

    thimble_close(guest);
    if (!text)
        *status = report(&error);
    return text ? json_loads(text, 0, NULL) : NULL;
}

int command_trim(int argc, char **argv)
{
    static const struct command_flag flags[] = {{"json", NULL, "print a JSON array"}, {0}};
    static const struct syntax syntax = {"NAME...", "Give guests' free memory back to the host.",
                                         flags, .least = 1, .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;
    json_auto_t *results = json_array();

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    bool as_json = invocation_flag(&invocation, "json");
    status = 0;
    for (size_t i = 0; i < invocation.operand_count; i++) {
        json_t *result = trim(invocation.operands[i], &status);

        if (result && !as_json)
            printf("%s gave back %lld MiB, and holds %lld MiB\n", text_member(result, "name"),
                   number_member(result, "freed_bytes") / (long long)MIB,
                   number_member(result, "resident_bytes") / (long long)MIB);
        json_array_append_new(results, result);
    }
    if (as_json) {
        json_dumpf(results, stdout, 0);
        putchar('\n');
    }
    return status;
}
