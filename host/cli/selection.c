#include "host/cli/selection.h"

#include <string.h>

json_t *select_guests(const struct invocation *invocation)
{
    AUTO_FREE const char **labels = calloc(invocation->flag_count + 1, sizeof(*labels));
    struct thimble_error error;
    size_t count = 0;

    if (!labels) {
        complain("out of memory");
        return NULL;
    }
    for (size_t i = 0; i < invocation->flag_count; i++) {
        if (strcmp(invocation->flags[i].name, "label") == 0)
            labels[count++] = invocation->flags[i].value;
    }

    AUTO_FREE char *text = thimble_list_labelled(labels, &error);
    json_t *guests = text ? json_loads(text, 0, NULL) : NULL;
    if (!guests)
        complain("%s", text ? "out of memory" : error.message);
    return guests;
}

int name_column_width(const json_t *guests)
{
    size_t width = strlen("NAME");

    for (size_t i = 0; i < json_array_size(guests); i++)
        width = max_u64(width, strlen(text_member(json_array_get(guests, i), "name")));
    return (int)width;
}
