#include "base/log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#define ESCAPE_BYTES 4 /* \xNN */

/* A process has one log, as it has one stderr. */
static struct {
    int fd;
    enum log_level level;
    bool show_level;
    uint64_t lost_lines;
} sink = {.fd = STDERR_FILENO, .level = LOG_WARNING};

void log_set_fd(int fd)
{
    sink.fd = fd;
}

void log_set_level(enum log_level level)
{
    sink.level = level;
}

void log_show_level(bool show)
{
    sink.show_level = show;
}

uint64_t log_lost_lines(void)
{
    return sink.lost_lines;
}

/* C0 controls, DEL, and both bytes of a C1 control in UTF-8: all that a terminal acts on. */
static bool is_control(const unsigned char *text, size_t i)
{
    bool starts_c1 = text[i] == 0xc2 && text[i + 1] >= 0x80 && text[i + 1] < 0xa0;
    bool ends_c1 = i > 0 && text[i - 1] == 0xc2 && text[i] >= 0x80 && text[i] < 0xa0;

    return text[i] < ' ' || text[i] == 0x7f || starts_c1 || ends_c1;
}

static void emit(int fd, const char *line, size_t length)
{
    if (write(fd, line, length) != (ssize_t)length)
        sink.lost_lines++;
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"", "error: ", "warning: ", "info: ", "debug: "};
    char text[PIPE_BUF / 2];
    char line[PIPE_BUF]; /* A pipe takes this much whole or not at all. */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    const char *label = level == LOG_WARNING || sink.show_level ? labels[level] : "";
    size_t length = (size_t)snprintf(line, sizeof(line), "thimble-vmm: %s", label);
    for (size_t i = 0; text[i] && length + ESCAPE_BYTES + 1 < sizeof(line); i++) {
        if (is_control((const unsigned char *)text, i))
            length += (size_t)snprintf(line + length, ESCAPE_BYTES + 1, "\\x%02x",
                                       (unsigned char)text[i]);
        else
            line[length++] = text[i];
    }
    line[length++] = '\n';

    bool wanted = level <= sink.level;
    if (wanted)
        emit(sink.fd, line, length);
    if (level == LOG_ERROR && !(wanted && sink.fd == STDERR_FILENO))
        emit(STDERR_FILENO, line, length);
}
