/* Tells from the start of a stream whether a server could take it for TLS or for HTTP. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TLS_HANDSHAKE 0x16

enum line_kind {
    LINE_UNCLEAR,
    LINE_HTTP,
    LINE_OTHER,
};

/* Start with a zeroed one. */
struct first_line {
    enum line_kind kind;
    bool has_method, has_target;
    uint8_t matched_bytes; /* Of a space and "HTTP/". */
};

/* Takes the stream's next bytes. */
enum line_kind first_line_scan(struct first_line *line, const char *bytes, size_t length);
bool first_bytes_may_be_tls(const char *bytes, size_t length);
