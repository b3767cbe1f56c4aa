#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#define COMPARED_BYTES 48

/* Levenshtein's, whatever the letter case. */
static unsigned edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, COMPARED_BYTES), b_length = strnlen(b, COMPARED_BYTES);
    unsigned row[COMPARED_BYTES + 1];

    for (unsigned j = 0; j <= COMPARED_BYTES; j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        unsigned diagonal = row[0]++;

        for (size_t j = 0; j < b_length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            uint64_t best = min_u64(diagonal + differ, min_u64(row[j], row[j + 1]) + 1);

            diagonal = row[j + 1];
            row[j + 1] = (unsigned)best;
        }
    }
    return row[b_length];
}

/* Whether they differ only in two neighbours that have changed places. */
static bool is_swap(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return a[0] && a[1] && a[1] == b[0] && a[0] == b[1] && strcmp(a + 2, b + 2) == 0;
}

void nearest_offer(struct nearest *nearest, const char *name)
{
    /* People shorten names more often than they mistype them, so a part of a name comes first. */
    bool is_part = strlen(nearest->typed) > 2 && strcasestr(name, nearest->typed);
    unsigned slips = is_swap(nearest->typed, name) ? 1 : edit_distance(nearest->typed, name);
    unsigned distance = slips + (is_part ? 0 : COMPARED_BYTES);

    if (!nearest->name || distance < nearest->distance) {
        nearest->name = name;
        nearest->distance = distance;
    }
}

bool nearest_is_near(const struct nearest *nearest)
{
    if (nearest->distance < COMPARED_BYTES)
        return nearest->name != NULL;

    /* One slip in three letters, and three at most. */
    size_t length = max_u64(strlen(nearest->typed), strlen(nearest->name));
    return 3 * (size_t)(nearest->distance - COMPARED_BYTES) <= min_u64(length + 1, 9);
}
