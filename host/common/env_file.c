#include "host/common/env_file.h"

#include "base/io.h"
#include "host/common/settings.h"
#include "host/common/values.h"

#include <fcntl.h>
#include <string.h>

#define BLANKS          " \t"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define QUOTING_CURE    "put the whole value in single quotes to keep it as it is"

static bool is_blank(char character)
{
    return character == ' ' || character == '\t';
}

/* A line break is not looked for: the caller has cut the text there. */
static int check_encoding(const char *line, size_t length, struct error *err)
{
    if (memchr(line, '\0', length))
        return error_config(err, "it has NUL bytes, as UTF-16 does; save the file as UTF-8");
    if (memchr(line, '\r', length))
        return error_config(err, "it has a carriage return inside it; save the file with LF or "
                                 "CRLF at the ends of lines");
    return 0;
}

/* Such as "Logging:Level", "a.b" or "list[0]", which Docker takes too. */
static int check_name(const char *name, size_t length, struct error *err)
{
    if (length == 0)
        return error_config(err, "the variable has no name; write NAME=VALUE");
    for (size_t i = 0; i < length; i++) {
        if (is_blank(name[i]))
            return error_config(err, "the name has a space in it or after it; write NAME=VALUE, "
                                     "with no spaces around the =");
        if (name[i] < '!' || name[i] > '~' || strchr("\"'", name[i]))
            return error_config(err, "the name has a quote, or a character that is not plain "
                                     "ASCII; write NAME=VALUE");
    }
    return 0;
}

/* Removes the quotes, and a comment after them. */
static int unquote(char *value, struct error *err)
{
    char *closing = strchr(value + 1, value[0]);

    if (!closing)
        return error_config(err, "the quote is not closed; give a value of several lines with -e");

    size_t length = (size_t)(closing - value) - 1, gap = strspn(closing + 1, BLANKS);
    if (value[0] == '"' && strcspn(value + 1, "\\$") < length)
        return error_config(err, "\\ and $ are not expanded between double quotes; " QUOTING_CURE);
    if (closing[1 + gap] && (gap == 0 || closing[1 + gap] != '#'))
        return error_config(err, "there is more after the closing quote; put the whole value in "
                                 "the other kind of quotes, or give it with -e");
    memmove(value, value + 1, length);
    value[length] = '\0';
    return 0;
}

static int read_value(char *value, struct error *err)
{
    size_t length = strlen(value);

    if (!text_is_utf8(value))
        return error_config(err, "the value is not UTF-8; save the file as UTF-8");
    if (value[0] == '"' || value[0] == '\'')
        return unquote(value, err);
    if (strstr(value, " #") || strstr(value, "\t#"))
        return error_config(err, "a # after a space may be a comment or a part of the value; move "
                                 "the comment to a line of its own, or " QUOTING_CURE);
    if (length > 0 && (is_blank(value[0]) || is_blank(value[length - 1])))
        return error_config(err, "the value starts or ends with a space; remove that, "
                                 "or " QUOTING_CURE);
    return 0;
}

/* As in Docker, one that is not set here is left out. */
static int find_inherited(char *name, const char **variable, struct error *err)
{
    size_t length = strspn(name, NAME_CHARACTERS);
    struct value value;

    if (name[length + strspn(name + length, BLANKS)])
        return error_config(err, "it has no =; write NAME=VALUE, or start a comment with #");
    name[length] = '\0';
    if (!getenv(name))
        return 0;
    value.text = name;
    if (value_variable(&value, err) < 0)
        return -1;
    *variable = value.text;
    return 0;
}

/* Leaves *variable as it is for a line that sets none. Changes the line. */
static int read_line(char *line, size_t length, const char **variable, struct error *err)
{
    while (length > 0 && line[length - 1] == '\r')
        length--;
    line[length] = '\0';
    if (check_encoding(line, length, err) < 0)
        return -1;

    /* On any line, since files are joined with cat. */
    line += byte_order_mark_bytes(line);
    line += strspn(line, BLANKS);
    if (skip_prefix(line, "export") && is_blank(line[strlen("export")]))
        line += strlen("export") + strspn(line + strlen("export"), BLANKS);
    if (line[0] == '\0' || line[0] == '#')
        return 0;

    char *equals = strchr(line, '=');
    if (!equals)
        return find_inherited(line, variable, err);
    if (check_name(line, (size_t)(equals - line), err) < 0 || read_value(equals + 1, err) < 0)
        return -1;
    if (strlen(line) > VARIABLE_MAX_BYTES)
        return error_config(err, "it is longer than the limit of %zu bytes; shorten it",
                            (size_t)VARIABLE_MAX_BYTES);
    *variable = line;
    return 0;
}

/* Changes the text, which has room for one byte more. */
static int read_lines(char *text, size_t length, struct wire_buffer *variables, struct error *err)
{
    char *end = text + length;
    size_t count = 0;

    for (size_t number = 1; text < end; number++) {
        char *newline = memchr(text, '\n', (size_t)(end - text));
        size_t line_length = (size_t)((newline ? newline : end) - text);
        const char *variable = NULL;

        if (read_line(text, line_length, &variable, err) < 0)
            return error_prefix(err, "line %zu", number);
        if (variable && ++count > SETTINGS_ENV_MAX)
            return error_config(err, "it has more variables than the limit of %d; give fewer",
                                SETTINGS_ENV_MAX);
        wire_add_text(variables, ENV_FILE_KEY, variable);
        text += line_length + 1;
    }
    return 0;
}

static int read_file(const char *path, struct wire_buffer *variables, struct error *err)
{
    AUTO_FREE char *text = malloc(ENV_FILE_MAX_BYTES + 1);
    AUTO_CLOSE int fd = text ? open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC) : -1;
    ssize_t length = fd < 0 ? -1 : read_full(fd, text, ENV_FILE_MAX_BYTES + 1);

    if (length < 0)
        return error_config(err, "cannot read it: %m; name a file of NAME=VALUE lines");
    if ((size_t)length > ENV_FILE_MAX_BYTES)
        return error_config(err, "it is larger than the limit of 1 MiB; name a file of NAME=VALUE "
                                 "lines");
    return read_lines(text, (size_t)length, variables, err);
}

int env_file_read(const char *path, struct wire_buffer *buffer, struct error *err)
{
    const size_t header_bytes = sizeof(struct frame_header);
    struct wire_buffer variables = {0};

    wire_begin(&variables, FRAME_EXEC);
    int result = read_file(path, &variables, err);
    if (result == 0 &&
        (variables.failed || buffer->length + variables.length > FRAME_REQUEST_MAX_BYTES))
        result =
            error_config(err, "with it, the options are over the limit of %u bytes; give fewer",
                         FRAME_REQUEST_MAX_BYTES);
    if (result == 0)
        wire_add_bytes(buffer, variables.data + header_bytes, variables.length - header_bytes);
    wire_buffer_free(&variables);
    return result < 0 ? error_prefix(err, "%s", path) : 0;
}
