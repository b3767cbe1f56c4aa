#include "host/keeper/json.h"

#include <string.h>

json_t *json_texts(const struct text_list *list, const char *stop)
{
    json_t *array = json_array();

    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_prefix(list->items[i], strcspn(list->items[i], stop)));
    return array;
}

char *json_take_text(json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII);

    json_decref(value);
    return text;
}
