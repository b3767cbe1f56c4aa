#include "host/common/api_client.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define SUCCESS       "HTTP/1.1 2"
#define LENGTH_HEADER "\r\nContent-Length:"
#define HEAD_END      "\r\n\r\n"

char *api_format_request(const char *target, const char *body)
{
    char *request;
    int length = asprintf(&request,
                          "%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                          "Content-Length: %zu\r\n\r\n%s",
                          target, strlen(body), body);

    return length < 0 ? NULL : request;
}

int api_judge_answer(const char *answer, size_t length, const char **body, struct error *err)
{
    const char *head_end = memmem(answer, length, HEAD_END, strlen(HEAD_END));

    if (!head_end)
        return 0;

    /* A number there is followed by a line's end at the latest. */
    size_t head_bytes = (size_t)(head_end - answer) + strlen(HEAD_END);
    const char *header = memmem(answer, head_bytes, LENGTH_HEADER, strlen(LENGTH_HEADER));
    size_t body_bytes = 0;
    if (header) {
        header += strlen(LENGTH_HEADER);
        header += *header == ' ';
        body_bytes = isdigit((unsigned char)*header) ? strtoul(header, NULL, 10) : 0;
    }
    if (length - head_bytes < body_bytes)
        return 0;
    if (body)
        *body = answer + head_bytes;
    if (head_bytes > strlen(SUCCESS) && memcmp(answer, SUCCESS, strlen(SUCCESS)) == 0)
        return 1;

    json_t *fault = json_loadb(answer + head_bytes, body_bytes, 0, NULL);
    const char *message = json_string_value(json_object_get(fault, "fault_message"));
    error_set(err, ERROR_HOST, "%s", message ? message : "the monitor refused");
    json_decref(fault);
    return -1;
}
