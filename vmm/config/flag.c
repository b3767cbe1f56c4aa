#include "vmm/config/flag.h"

#include "base/nearest.h"
#include "base/units.h"

#include <stdio.h>
#include <string.h>

#define NAME_BYTES          64
#define HELP_COLUMN         28
#define MS_PER_S            1000
#define REFILLS_PER_S       10
#define EXACT_RATE_BELOW    1000
#define FLAG_TEXT_BYTES_MAX 16384

const struct flag *flag_find(const struct flag *flags, const char *text)
{
    size_t length = strcspn(text, "=");

    for (const struct flag *flag = flags; flag->name; flag++) {
        if (strlen(flag->name) == length && strncmp(flag->name, text, length) == 0)
            return flag;
    }
    return NULL;
}

const char *flag_nearest(const struct flag *flags, const char *text)
{
    char typed[NAME_BYTES];
    struct nearest nearest = {.typed = typed};

    snprintf(typed, sizeof(typed), "%.*s", (int)strcspn(text, "="), text);
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->help)
            nearest_offer(&nearest, flag->name);
    }
    return nearest_is_near(&nearest) ? nearest.name : NULL;
}

/* A bucket starts full, so a small one keeps a short run close to the rate as well. */
static json_t *bucket_of(uint64_t per_second)
{
    bool inexact = per_second < EXACT_RATE_BELOW && per_second % REFILLS_PER_S != 0;
    unsigned refills = inexact ? 1 : REFILLS_PER_S;

    return json_pack("{sIsi}", "size", (json_int_t)(per_second / refills), "refill_time",
                     MS_PER_S / refills);
}

static json_t *parse_value(enum flag_value kind, const char *text, struct error *err)
{
    uint64_t number = 0;
    int result = 0;

    switch (kind) {
    case FLAG_TRUE:
        return json_true();
    case FLAG_EMPTY:
        return json_object();
    case FLAG_TEXT:
    case FLAG_ITEM:
        return json_string_nocheck(text); /* A path need not be UTF-8. */
    case FLAG_JSON:
        return arena_parse(text, strlen(text), err);
    case FLAG_NUMBER:
    case FLAG_RATE:
        result = parse_number(text, 0, INT64_MAX, &number, err);
        break;
    case FLAG_SIZE:
    case FLAG_BYTE_RATE:
        result = parse_size(text, &number, err);
        break;
    case FLAG_TIME:
        result = parse_time(text, &number, err);
        break;
    }
    if (result < 0)
        return NULL;
    if (kind != FLAG_RATE && kind != FLAG_BYTE_RATE)
        return json_integer((json_int_t)number);
    if (number == 0)
        error_arguments(err, "a rate must be above 0; for no limit, leave it out");
    return number ? bucket_of(number) : NULL;
}

/* The member called by the first `length` bytes of `key`, which is `fresh` if there was none. */
static json_t *member_or(json_t *object, const char *key, size_t length, json_t *fresh)
{
    char name[NAME_BYTES];

    snprintf(name, sizeof(name), "%.*s", (int)length, key);
    if (!json_object_get(object, name))
        json_object_set_new(object, name, fresh);
    return json_object_get(object, name);
}

int flag_store(const struct flag *flag, const char *text, json_t *object, struct error *err)
{
    json_t *value = parse_value(flag->value, text, err);
    const char *key = flag->key;

    if (!value)
        return -1;
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
        object = member_or(object, key, (size_t)(dot - key), json_object());
    if (flag->value == FLAG_ITEM)
        json_array_insert_new(member_or(object, key, strlen(key), json_array()), 0, value);
    else
        member_or(object, key, strlen(key), value);
    return 0;
}

static int store_option(const struct flag *option, const char *text, json_t *object,
                        struct error *err)
{
    const char *equals = strchr(text, '=');

    if (option->argument && !equals)
        return error_arguments(err, "write %s=%s", option->name, option->argument);
    if (!option->argument && equals)
        return error_arguments(err, "%s takes no value", option->name);
    if (flag_store(option, equals ? equals + 1 : "", object, err) < 0)
        return error_prefix(err, "%s", option->name);
    return 0;
}

const char *flag_peel(const struct flag *options, const char *text, bool exists, json_t *object,
                      struct error *err)
{
    size_t length = strlen(text);

    if (length > FLAG_TEXT_BYTES_MAX) {
        error_arguments(err, "is over the limit of %d bytes; shorten it", FLAG_TEXT_BYTES_MAX);
        return NULL;
    }

    /* A copy that lives in the arena. */
    char *head = (char *)json_string_value(json_string_nocheck(text));
    char *comma;
    for (; (comma = memrchr(head, ',', length)); length = (size_t)(comma - head)) {
        const char *last = comma + 1;
        const struct flag *option = flag_find(options, last);

        if (*last && !option)
            break;
        *comma = '\0';
        if (!option)
            return head;
        if (store_option(option, last, object, err) < 0)
            return NULL;
    }
    if (!comma || (exists ? access(head, F_OK) == 0 : !strchr(comma, '=') || strchr(comma, '/')))
        return head;

    const char *nearest = flag_nearest(options, comma + 1);
    char hint[2 * NAME_BYTES] = "--help lists them";
    if (nearest)
        snprintf(hint, sizeof(hint), "the nearest is \"%s\"", nearest);
    error_arguments(err,
                    "%s\"%.80s\" is not an option; %s. If it is a part of the name, put a comma "
                    "after it",
                    exists ? "there is no such file, and " : "", comma + 1, hint);
    return NULL;
}

static void print_entry(const char *before, const char *between, const struct flag *flag)
{
    int width = printf("%s%s%s%s", before, flag->name, flag->argument ? between : "",
                       flag->argument ? flag->argument : "");

    printf("%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
}

void flags_print(const struct flag *flags)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (!flag->help)
            continue;
        print_entry("  --", " ", flag);
        for (const struct flag *option = flag->options; option && option->name; option++)
            print_entry("      ,", "=", option);
    }
}
