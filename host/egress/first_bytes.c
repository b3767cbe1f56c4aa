#include "host/egress/first_bytes.h"

#include <ctype.h>

#define TLS_MAJOR_VERSION 3
#define TLS_HEADER_BYTES  5
#define TLS_CLIENT_HELLO  1

/* Servers skip empty lines, and some take any word for a method and any space for a blank. */
static enum line_kind scan_byte(struct first_line *line, unsigned char byte)
{
    static const char version[] = " HTTP/";

    if (!line->has_method && isspace(byte))
        return LINE_UNCLEAR;
    if (byte == '\n' || byte == '\0' || (!line->has_target && !isgraph(byte) && !isspace(byte)))
        return LINE_OTHER;
    line->has_method = true;
    line->has_target |= isspace(byte) != 0;
    line->matched_bytes = isspace(byte)                                   ? 1
                          : toupper(byte) == version[line->matched_bytes] ? line->matched_bytes + 1
                                                                          : 0;
    return version[line->matched_bytes] ? LINE_UNCLEAR : LINE_HTTP;
}

enum line_kind first_line_scan(struct first_line *line, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && line->kind == LINE_UNCLEAR; i++)
        line->kind = scan_byte(line, (unsigned char)bytes[i]);
    return line->kind;
}

/* Other protocols begin with a length, which may be the same byte. Some servers take any version.
 */
bool first_bytes_may_be_tls(const char *bytes, size_t length)
{
    return length > 0 && bytes[0] == TLS_HANDSHAKE &&
           (length <= TLS_HEADER_BYTES || bytes[1] == TLS_MAJOR_VERSION ||
            bytes[TLS_HEADER_BYTES] == TLS_CLIENT_HELLO);
}
