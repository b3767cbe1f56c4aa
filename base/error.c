#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    int saved = errno;
    va_list arguments;

    err->kind = kind;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof(err->message), format, arguments);
    va_end(arguments);
    errno = saved;
    return -1;
}

int error_prefix(struct error *err, const char *format, ...)
{
    /* Half the room at most, so that a long path cannot push out the cause. */
    char context[ERROR_MESSAGE_BYTES / 2];
    struct error inner = *err;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(context, sizeof(context), format, arguments);
    va_end(arguments);
    return error_set(err, inner.kind, "%s: %s", context, inner.message);
}
