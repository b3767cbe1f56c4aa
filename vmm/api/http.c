#include "vmm/api/http.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* Bytes of the request, with no NUL after them. */
struct span {
    const char *start;
    size_t length;
};

static void skip(struct span *span, size_t length)
{
    span->start += length;
    span->length -= length;
}

/* Moves what comes before `separator` to *part, and passes both. False if there is none. */
static bool split(struct span *rest, char separator, struct span *part)
{
    const char *end = memchr(rest->start, separator, rest->length);

    if (!end)
        return false;
    *part = (struct span){rest->start, (size_t)(end - rest->start)};
    skip(rest, part->length + 1);
    return true;
}

static bool next_line(struct span *rest, struct span *line)
{
    if (!split(rest, '\n', line))
        return false;
    if (line->length > 0 && line->start[line->length - 1] == '\r')
        line->length--;
    return true;
}

static struct span trimmed(struct span span)
{
    while (span.length > 0 && isblank((unsigned char)span.start[0]))
        skip(&span, 1);
    while (span.length > 0 && isblank((unsigned char)span.start[span.length - 1]))
        span.length--;
    return span;
}

static bool begins(struct span span, const char *text)
{
    return span.length >= strlen(text) && strncasecmp(span.start, text, strlen(text)) == 0;
}

static bool equals(struct span span, const char *text)
{
    return span.length == strlen(text) && begins(span, text);
}

/* Whether it is not empty, and has only printable ASCII and no space. */
static bool is_word(struct span span)
{
    for (size_t i = 0; i < span.length; i++) {
        if (!isgraph((unsigned char)span.start[i]))
            return false;
    }
    return span.length > 0;
}

static bool copy_word(char *to, size_t size, struct span span)
{
    if (span.length >= size || !is_word(span))
        return false;
    memcpy(to, span.start, span.length);
    to[span.length] = '\0';
    return true;
}

static struct span path_of(struct span target)
{
    struct span part;

    if (begins(target, "http://")) {
        skip(&target, strlen("http://"));
        if (!split(&target, '/', &part))
            return (struct span){"/", 1};
        target = (struct span){target.start - 1, target.length + 1};
    }
    return split(&target, '?', &part) ? part : target;
}

static bool parse_request_line(struct span line, struct http_request *request)
{
    struct span method, target;

    if (!split(&line, ' ', &method) || !split(&line, ' ', &target))
        return false;
    request->keep_alive = equals(line, "HTTP/1.1");
    return (request->keep_alive || equals(line, "HTTP/1.0")) &&
           copy_word(request->method, sizeof(request->method), method) &&
           copy_word(request->path, sizeof(request->path), path_of(target));
}

static enum http_status refuse(enum http_status status, const char *message, struct error *err)
{
    error_config(err, "%s", message);
    return status;
}

static enum http_status parse_length(struct span value, size_t *body_bytes, struct error *err)
{
    size_t digits = 0;

    for (*body_bytes = 0; digits < value.length && isdigit((unsigned char)value.start[digits]);) {
        *body_bytes = *body_bytes * 10 + (size_t)(value.start[digits++] - '0');
        if (*body_bytes > HTTP_BODY_BYTES_MAX) {
            error_config(err, "the body is over the limit of %d bytes", HTTP_BODY_BYTES_MAX);
            return HTTP_BODY_TOO_LARGE;
        }
    }
    if (digits == 0 || digits < value.length)
        return refuse(HTTP_BAD_REQUEST, "Content-Length must be a whole number", err);
    return HTTP_OK;
}

static enum http_status parse_header(struct span line, struct http_request *request,
                                     bool *has_length, struct error *err)
{
    struct span name;

    if (!split(&line, ':', &name) || !is_word(name))
        return refuse(HTTP_BAD_REQUEST, "a header must read \"Name: value\", on one line", err);

    struct span value = trimmed(line);
    if (equals(name, "Content-Length")) {
        if (*has_length)
            return refuse(HTTP_BAD_REQUEST, "Content-Length is given twice", err);
        *has_length = true;
        return parse_length(value, &request->body_bytes, err);
    }
    if (equals(name, "Transfer-Encoding") && !equals(value, "identity"))
        return refuse(HTTP_LENGTH_REQUIRED, "send the body whole, with a Content-Length", err);
    if (equals(name, "Connection") && (equals(value, "close") || equals(value, "keep-alive")))
        request->keep_alive = equals(value, "keep-alive");
    if (equals(name, "Expect") && equals(value, "100-continue"))
        request->expects_continue = true;
    return HTTP_OK;
}

enum http_status http_parse_head(const char *data, size_t length, struct http_request *request,
                                 struct error *err)
{
    struct span rest = {data, min_u64(length, HTTP_HEAD_BYTES_MAX)}, line;
    bool has_request_line = false, has_length = false;

    *request = (struct http_request){0};
    while (next_line(&rest, &line)) {
        if (line.length == 0 && !has_request_line)
            continue;
        if (line.length == 0) {
            request->head_bytes = (size_t)(rest.start - data);
            return HTTP_OK;
        }
        if (!has_request_line) {
            has_request_line = true;
            if (parse_request_line(line, request))
                continue;
            return refuse(HTTP_BAD_REQUEST,
                          "the first line must read \"METHOD /short/path HTTP/1.1\"", err);
        }
        enum http_status status = parse_header(line, request, &has_length, err);
        if (status != HTTP_OK)
            return status;
    }
    if (length < HTTP_HEAD_BYTES_MAX)
        return HTTP_INCOMPLETE;
    error_config(err, "the headers are over the limit of %d bytes", HTTP_HEAD_BYTES_MAX);
    return HTTP_HEAD_TOO_LARGE;
}

static const char *reason_phrase(enum http_status status)
{
    static const struct {
        enum http_status status;
        const char *phrase;
    } phrases[] = {
        {HTTP_CONTINUE, "Continue"},
        {HTTP_OK, "OK"},
        {HTTP_NO_CONTENT, "No Content"},
        {HTTP_TIMEOUT, "Request Timeout"},
        {HTTP_LENGTH_REQUIRED, "Length Required"},
        {HTTP_BODY_TOO_LARGE, "Content Too Large"},
        {HTTP_HEAD_TOO_LARGE, "Request Header Fields Too Large"},
        {HTTP_UNAVAILABLE, "Service Unavailable"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(phrases); i++) {
        if (phrases[i].status == status)
            return phrases[i].phrase;
    }
    return "Bad Request";
}

size_t http_format_head(char head[HTTP_ANSWER_HEAD_BYTES], enum http_status status,
                        size_t body_bytes, bool keep_alive)
{
    char content[HTTP_ANSWER_HEAD_BYTES / 2] = "";

    if (status != HTTP_CONTINUE && status != HTTP_NO_CONTENT)
        snprintf(content, sizeof(content),
                 "Content-Type: application/json\r\nContent-Length: %zu\r\n", body_bytes);
    return (size_t)snprintf(head, HTTP_ANSWER_HEAD_BYTES,
                            "HTTP/1.1 %d %s\r\nServer: Thimble\r\nConnection: %s\r\n%s\r\n", status,
                            reason_phrase(status), keep_alive ? "keep-alive" : "close", content);
}
