#include "base/json_text.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int json_text_prepare(const char **text, size_t *length, struct error *err)
{
    size_t mark_bytes = strlen(BYTE_ORDER_MARK);

    if (*length >= mark_bytes && memcmp(*text, BYTE_ORDER_MARK, mark_bytes) == 0) {
        *text += mark_bytes;
        *length -= mark_bytes;
    }
    if (*length == 0)
        return error_config(err, "the JSON is empty; give an object, in braces");
    if (memchr(*text, '\0', *length))
        return error_config(err, "the JSON has NUL bytes, as UTF-16 does; save it as UTF-8");
    return 0;
}
