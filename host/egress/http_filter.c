#include "host/egress/http_filter.h"

#include <stdio.h>
#include <string.h>

#define FILTER_OF(parser) ((struct http_filter *)(parser)->data)
#define SKIP_BODY         1

bool http_output(struct http_filter *filter, const void *bytes, size_t length)
{
    if (!range_fits(filter->output_bytes, length, sizeof(filter->output)))
        return false;
    memcpy(filter->output + filter->output_bytes, bytes, length);
    filter->output_bytes += length;
    return true;
}

bool http_refuse(struct http_filter *filter, unsigned status, const char *why)
{
    filter->refusal_status = status;
    snprintf(filter->advice, sizeof(filter->advice), "refused a request to %s: %s",
             filter->setting.subject->host, why);
    return false;
}

static void report_request(struct http_filter *filter)
{
    const struct egress_subject *subject = filter->setting.subject;
    struct verdict verdict = {!filter->refusal_status, filter->rule[0] ? filter->rule : NULL};
    struct wire_buffer frame = report_begin(subject, "request", &verdict);

    wire_add_text(&frame, "method", filter->method);
    wire_add_text(&frame, "path", filter->path);
    if (filter->status)
        wire_add_number(&frame, "status", filter->status);
    wire_add_number(&frame, "sent_bytes", filter->sent_bytes);
    wire_add_number(&frame, "received_bytes", filter->received_bytes);
    wire_add_number(&frame, "secrets", filter->secrets_used);
    report_send(subject, &frame, filter->advice);
    filter->method[0] = filter->path[0] = filter->rule[0] = '\0';
}

/* A WebSocket's request is under way for as long as that lasts. */
static void end_exchange_if_done(struct http_filter *filter)
{
    if (!filter->is_sending && !filter->is_answering && !filter->is_tunnel)
        report_request(filter);
}

/* Requests. Trailers are dropped. */

static int on_head_part(llhttp_t *parser, const char *bytes, size_t length)
{
    struct http_filter *filter = FILTER_OF(parser);

    if (filter->is_sending)
        return 0;
    if (!range_fits(filter->head_bytes, length + 1, sizeof(filter->head))) {
        http_refuse(filter, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE,
                    "its head is over the limit of 64 KiB");
        return -1;
    }
    for (size_t i = 0; i < length; i++) {
        if (((uint8_t)bytes[i] < ' ' && bytes[i] != '\t') || bytes[i] == 0x7f)
            return -1;
    }
    memcpy(filter->head + filter->head_bytes, bytes, length);
    filter->head_bytes += length;
    return 0;
}

static int on_head_part_end(llhttp_t *parser)
{
    struct http_filter *filter = FILTER_OF(parser);

    if (on_head_part(parser, "", 0) < 0)
        return -1;
    if (!filter->is_sending)
        filter->head[filter->head_bytes++] = '\0';
    return 0;
}

static int on_request_head(llhttp_t *parser)
{
    struct http_filter *filter = FILTER_OF(parser);

    parser->upgrade = false; /* Only the server's answer can begin a tunnel. */
    if (!http_head_pass(filter))
        return -1;
    filter->is_sending = filter->is_answering = true;
    llhttp_reset(&filter->responses);
    return 0;
}

static int on_request_body(llhttp_t *parser, const char *bytes, size_t length)
{
    struct http_filter *filter = FILTER_OF(parser);
    size_t ending_bytes = filter->is_chunked ? strlen("\r\n") : 0;
    char size[sizeof("ffffffffffffffff\r\n")] = "";

    if (length == 0)
        return 0;
    if (filter->is_chunked)
        snprintf(size, sizeof(size), "%zx\r\n", length);
    filter->sent_bytes += length;
    return http_output(filter, size, strlen(size)) && http_output(filter, bytes, length) &&
                   http_output(filter, "\r\n", ending_bytes)
               ? 0
               : -1;
}

static int on_request_end(llhttp_t *parser)
{
    struct http_filter *filter = FILTER_OF(parser);

    if (filter->is_chunked && !http_output(filter, "0\r\n\r\n", strlen("0\r\n\r\n")))
        return -1;
    filter->is_sending = false;
    filter->head_bytes = 0;
    end_exchange_if_done(filter);
    return HPE_PAUSED;
}

static void write_refusal(struct http_filter *filter)
{
    filter->output_bytes = (size_t)snprintf(
        filter->output, sizeof(filter->output),
        "HTTP/1.1 %u Refused by Thimble\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
        "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\nthimble: %s\n",
        filter->refusal_status, strlen("thimble: \n") + strlen(filter->advice), filter->advice);
    filter->status = filter->refusal_status;
    report_request(filter);
}

ssize_t http_filter_take(struct http_filter *filter, const char *bytes, size_t length)
{
    llhttp_t *parser = &filter->requests;

    filter->output_bytes = 0;
    if (!filter->is_sending && (filter->is_blind || filter->is_answering))
        return filter->is_blind ? -1 : 0;
    if (!filter->is_sending) {
        filter->status = filter->secrets_used = 0;
        filter->sent_bytes = filter->received_bytes = 0;
    }
    length = min_u64(length, HTTP_INPUT_BYTES);

    llhttp_errno_t result = llhttp_execute(parser, bytes, length);
    if (result == HPE_OK)
        return (ssize_t)length;
    if (result == HPE_PAUSED) {
        length = (size_t)(llhttp_get_error_pos(parser) - bytes);
        llhttp_reset(parser);
        return (ssize_t)length;
    }
    if (filter->is_sending)
        return -1;
    if (!filter->refusal_status)
        http_refuse(filter, HTTP_STATUS_BAD_REQUEST, "it is not well-formed HTTP/1");
    write_refusal(filter);
    return -1;
}

/* Responses */

static int on_response_head(llhttp_t *parser)
{
    struct http_filter *filter = FILTER_OF(parser);
    unsigned status = filter->status = parser->status_code;

    parser->upgrade = false;
    return strcmp(filter->method, "HEAD") == 0 || status < HTTP_STATUS_OK ||
                   status == HTTP_STATUS_NO_CONTENT || status == HTTP_STATUS_NOT_MODIFIED
               ? SKIP_BODY
               : 0;
}

static int on_response_body(llhttp_t *parser, const char *bytes, size_t length)
{
    (void)bytes;
    FILTER_OF(parser)->received_bytes += length;
    return 0;
}

static int on_response_end(llhttp_t *parser)
{
    struct http_filter *filter = FILTER_OF(parser);

    if (filter->status == HTTP_STATUS_SWITCHING_PROTOCOLS) {
        if (!filter->asks_for_tunnel || filter->is_sending)
            return -1;
        filter->is_tunnel = true;
    } else if (filter->status < HTTP_STATUS_OK) {
        return HPE_PAUSED;
    }
    filter->is_answering = false;
    end_exchange_if_done(filter);
    return HPE_PAUSED;
}

void http_filter_watch(struct http_filter *filter, const char *bytes, size_t length)
{
    llhttp_t *parser = &filter->responses;

    while (length > 0 && !filter->is_blind && !filter->is_tunnel) {
        llhttp_errno_t result =
            filter->is_answering ? llhttp_execute(parser, bytes, length) : HPE_INTERNAL;

        filter->is_blind = result != HPE_OK && result != HPE_PAUSED;
        if (result != HPE_PAUSED)
            return;
        length -= (size_t)(llhttp_get_error_pos(parser) - bytes);
        bytes = llhttp_get_error_pos(parser);
        llhttp_reset(parser);
    }
}

bool http_filter_may_go_on(const struct http_filter *filter)
{
    return !filter->method[0] || http_judge(filter).allows;
}

struct http_filter *http_filter_create(const struct http_setting *setting)
{
    static const llhttp_settings_t for_requests = {
        .on_url = on_head_part,
        .on_url_complete = on_head_part_end,
        .on_header_field = on_head_part,
        .on_header_field_complete = on_head_part_end,
        .on_header_value = on_head_part,
        .on_header_value_complete = on_head_part_end,
        .on_headers_complete = on_request_head,
        .on_body = on_request_body,
        .on_message_complete = on_request_end,
    };
    static const llhttp_settings_t for_responses = {
        .on_headers_complete = on_response_head,
        .on_body = on_response_body,
        .on_message_complete = on_response_end,
    };
    struct http_filter *filter = malloc(sizeof(*filter));

    if (!filter)
        return NULL;
    memset(filter, 0, offsetof(struct http_filter, head));
    filter->setting = *setting;
    llhttp_init(&filter->requests, HTTP_REQUEST, &for_requests);
    llhttp_init(&filter->responses, HTTP_RESPONSE, &for_responses);
    filter->requests.data = filter->responses.data = filter;
    return filter;
}

void http_filter_destroy(struct http_filter *filter)
{
    if (filter && filter->method[0])
        report_request(filter);
    free(filter);
}
