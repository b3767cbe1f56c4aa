#include "host/cli/commands.h"
#include "host/common/public_error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int complain(const char *format, ...)
{
    char text[2 * THIMBLE_MESSAGE_BYTES], line[sizeof(text)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_sanitize(line, sizeof(line), text, strlen(text));
    fprintf(stderr, "thimble: %s\n", line);
    return EXIT_FAILED;
}

int report(const struct thimble_error *error)
{
    complain("%s", error->message);
    return error->code == THIMBLE_ERROR_TIMEOUT ? EXIT_TIMED_OUT : EXIT_FAILED;
}
