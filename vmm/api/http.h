/* As much of HTTP/1.1 (RFC 9112) as the API needs, on bytes in memory. Any thread. */
#pragma once

#include "base/error.h"

#define HTTP_HEAD_BYTES_MAX    8192
#define HTTP_BODY_BYTES_MAX    51200
#define HTTP_METHOD_BYTES      16
#define HTTP_PATH_BYTES        256
#define HTTP_ANSWER_HEAD_BYTES 256

enum http_status {
    HTTP_INCOMPLETE = 0,
    HTTP_CONTINUE = 100,
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_BAD_REQUEST = 400,
    HTTP_TIMEOUT = 408,
    HTTP_LENGTH_REQUIRED = 411,
    HTTP_BODY_TOO_LARGE = 413,
    HTTP_HEAD_TOO_LARGE = 431,
    HTTP_UNAVAILABLE = 503,
};

struct http_request {
    char method[HTTP_METHOD_BYTES];
    char path[HTTP_PATH_BYTES]; /* With no host and no query. */
    size_t head_bytes, body_bytes;
    bool keep_alive, expects_continue;
};

/*
 * Reads the request line and the headers at the start of `data`. Returns HTTP_OK, HTTP_INCOMPLETE,
 * or the status of a refusal, which `err` explains.
 */
enum http_status http_parse_head(const char *data, size_t length, struct http_request *request,
                                 struct error *err);

/* Returns the length of the head of an answer. A body is JSON. */
size_t http_format_head(char head[HTTP_ANSWER_HEAD_BYTES], enum http_status status,
                        size_t body_bytes, bool keep_alive);
