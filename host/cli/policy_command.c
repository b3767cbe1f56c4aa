/* `thimble policy`: shows or replaces the rules of a running guest. */
#include "host/cli/flags.h"

#include <jansson.h>
#include <stdio.h>

static int show_rules(thimble_guest *guest, bool as_json)
{
    static const char *const keys[] = {"allow", "deny"};
    struct thimble_error error;
    AUTO_FREE char *text = thimble_inspect(guest, &error);

    if (!text)
        return report(&error);

    json_auto_t *details = json_loads(text, 0, NULL);
    json_auto_t *rules = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        json_t *list = json_object_get(json_object_get(details, "options"), keys[i]);

        json_object_set_new(rules, keys[i], list ? json_incref(list) : json_array());
        for (size_t j = 0; !as_json && j < json_array_size(list); j++)
            printf("%-5s  %s\n", keys[i], json_string_value(json_array_get(list, j)));
    }
    if (as_json && json_dumpf(rules, stdout, 0) == 0)
        putchar('\n');
    return 0;
}

static int replace_rules(thimble_guest *guest, const struct invocation *invocation)
{
    thimble_config *config = invocation_config(invocation);
    struct thimble_error error;

    if (!config)
        return EXIT_FAILED;

    int status = thimble_set_rules(guest, config, &error) < 0 ? report(&error) : 0;
    thimble_config_free(config);
    return status;
}

int command_policy(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"allow", "RULE", "let the guest reach this, as for `thimble start`"},
        {"deny", "RULE", "keep it from this, whatever is allowed"},
        {"policy", "FILE", "read allow and deny from a JSON file"},
        {"offline", NULL, "allow nothing"},
        {"json", NULL, "show the rules as JSON"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME", "Replace all of a guest's --allow and --deny rules; with none given, show them.",
        flags, .least = 1, .most = 1};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    bool has_rules = invocation_flag(&invocation, "policy") != NULL;
    bool is_offline = invocation_flag(&invocation, "offline") != NULL;
    for (struct given *flag = invocation.flags; flag < invocation.flags + invocation.flag_count;
         flag++) {
        flag->for_guest = flag->name == flags[0].name || flag->name == flags[1].name;
        has_rules |= flag->for_guest;
    }
    if (is_offline && has_rules)
        return complain("--offline allows nothing; leave it out, or the rules");

    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    if (!guest)
        return report(&error);
    status = has_rules || is_offline
                 ? replace_rules(guest, &invocation)
                 : show_rules(guest, invocation_flag(&invocation, "json") != NULL);
    thimble_close(guest);
    return status;
}
