#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#define DIGITS_MAX 20
/* Results stay below these, so that callers can round a size and turn a time into nanoseconds. */
#define SIZE_MAX_BYTES BIT(60)
#define TIME_MAX_MS    BIT(42)

typedef unsigned __int128 wide_t;

struct unit {
    const char *suffix;
    uint64_t scale;
};

static const struct unit size_units[] = {
    {"", MIB},    {"b", 1},       {"k", KIB},      {"kb", KIB},      {"kib", KIB},
    {"m", MIB},   {"mb", MIB},    {"mib", MIB},    {"g", GIB},       {"gb", GIB},
    {"gib", GIB}, {"t", BIT(40)}, {"tb", BIT(40)}, {"tib", BIT(40)}, {NULL},
};

static const struct unit time_units[] = {
    {"", 1000}, {"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {NULL},
};

/* Reads "12.5" as 125 / 10. Returns what follows, or NULL if there is no such number. */
static const char *read_decimal(const char *text, wide_t *numerator, wide_t *denominator)
{
    unsigned digits = 0;
    bool in_fraction = false;

    *numerator = 0;
    *denominator = 1;
    for (;; text++) {
        if (*text == '.' && !in_fraction && isdigit((unsigned char)text[1])) {
            in_fraction = true;
            continue;
        }
        if (!isdigit((unsigned char)*text))
            return digits > 0 ? text : NULL;
        if (++digits > DIGITS_MAX)
            return NULL;
        *numerator = *numerator * 10 + (unsigned)(*text - '0');
        if (in_fraction)
            *denominator *= 10;
    }
}

/* Rounds up. */
static bool read_scaled(const char *text, const struct unit *units, uint64_t most, uint64_t *value)
{
    wide_t numerator, denominator;
    const char *suffix = read_decimal(text, &numerator, &denominator);

    if (!suffix)
        return false;
    if (*suffix == ' ')
        suffix++;
    for (const struct unit *unit = units; unit->suffix; unit++) {
        if (strcasecmp(suffix, unit->suffix) != 0)
            continue;
        wide_t scaled = (numerator * unit->scale + denominator - 1) / denominator;
        *value = (uint64_t)scaled;
        return scaled <= most;
    }
    return false;
}

int parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *value,
                 struct error *err)
{
    wide_t numerator, denominator;
    const char *rest = read_decimal(text, &numerator, &denominator);

    if (!rest || *rest || denominator != 1 || numerator < least || numerator > most)
        return error_arguments(err, "\"%.80s\" is not a whole number from %" PRIu64 " to %" PRIu64,
                               text, least, most);
    *value = (uint64_t)numerator;
    return 0;
}

int parse_size(const char *text, uint64_t *size_bytes, struct error *err)
{
    if (!read_scaled(text, size_units, SIZE_MAX_BYTES, size_bytes))
        return error_arguments(
            err, "\"%.80s\" is not a usable size; write a number with K, M or G, such as 1.5G",
            text);
    return 0;
}

int parse_time(const char *text, uint64_t *time_ms, struct error *err)
{
    if (!read_scaled(text, time_units, TIME_MAX_MS, time_ms))
        return error_arguments(
            err, "\"%.80s\" is not a usable time; write a number with ms, s, m or h, such as 30s",
            text);
    return 0;
}
