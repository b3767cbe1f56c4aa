/* Bytes written in hexadecimal. */
#pragma once

#include "base/util.h"

#include <ctype.h>

static inline unsigned hex_digit(char digit)
{
    return (unsigned)(digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10);
}

/* Whether `text` is exactly `count` bytes, with `separator` between them unless that is NUL. */
static inline bool hex_parse(const char *text, char separator, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++, text += 2) {
        if (i > 0 && separator && *text++ != separator)
            return false;
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return false;
        bytes[i] = (uint8_t)(hex_digit(text[0]) << 4 | hex_digit(text[1]));
    }
    return *text == '\0';
}
