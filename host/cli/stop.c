#include "host/cli/selection.h"

#include <limits.h>

/* A guest that was selected, not named, may well have ended since. */
static int stop_guests(const char *const *names, size_t count, bool are_named)
{
    AUTO_FREE struct thimble_error *errors = calloc(count + 1, sizeof(*errors));
    int status = 0;

    if (!errors)
        return complain("out of memory");
    thimble_stop_each(names, count, errors);
    for (size_t i = 0; i < count; i++) {
        if (errors[i].code && (are_named || errors[i].code != THIMBLE_ERROR_NOT_FOUND))
            status = report(&errors[i]);
    }
    return status;
}

static int stop_selected(const struct invocation *invocation)
{
    json_auto_t *guests = select_guests(invocation);
    size_t count = json_array_size(guests);
    AUTO_FREE const char **names = calloc(count + 1, sizeof(*names));

    if (!guests)
        return EXIT_FAILED;
    if (!names)
        return complain("out of memory");
    for (size_t i = 0; i < count; i++)
        names[i] = text_member(json_array_get(guests, i), "name");
    return stop_guests(names, count, false);
}

int command_stop(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"all", NULL, "every guest of this user's"},
        FLAG_LABEL_FILTER,
        {0},
    };
    static const struct syntax syntax = {"[NAME...]", "End guests and remove their files.", flags,
                                         .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    bool selects = invocation_flag(&invocation, "all") || invocation_flag(&invocation, "label");
    if (selects && invocation.operand_count > 0)
        return complain("give names, or --all or --label, but not both");
    if (selects)
        return stop_selected(&invocation);
    if (invocation.operand_count == 0)
        return complain("too few arguments; name the guests, or give --all or --label");
    return stop_guests((const char *const *)invocation.operands, invocation.operand_count, true);
}
