/*
 * An input is what a client sends on one connection; or, after a first "#", lines of a method, a
 * path and a body, each of which is given a sound head. The monitor behind the API is a fake.
 */
#include "tests/unit/api/fake_monitor.h"
#include "vmm/api/routes.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int __wrap_sink_open_path(const char *path, struct error *err);

static struct config config;
static struct routes routes = {.config = &config};

int __wrap_sink_open_path(const char *path, struct error *err)
{
    (void)path, (void)err;
    return open("/dev/null", O_WRONLY | O_CLOEXEC);
}

/* Returns the length of the request, or 0 if the connection ends here. */
static size_t serve(const char *data, size_t size)
{
    ARENA_SCOPE;
    struct http_request request, early;
    struct error err;
    json_t *answer = NULL;

    if (http_parse_head(data, size, &request, &err) != HTTP_OK)
        return 0;
    assert(request.head_bytes <= min_u64(size, HTTP_HEAD_BYTES_MAX));
    assert(request.body_bytes <= HTTP_BODY_BYTES_MAX);
    assert(http_parse_head(data, request.head_bytes - 1, &early, &err) == HTTP_INCOMPLETE);
    if (request.body_bytes > size - request.head_bytes)
        return 0;

    if (routes_handle(&routes, &request, data + request.head_bytes, &answer, &err) < 0)
        assert(json_string_length(arena_text(err.message)) > 0);
    else
        assert((answer != NULL) == (strcmp(request.method, "GET") == 0));
    return request.head_bytes + request.body_bytes;
}

static void serve_lines(const char *data, size_t size)
{
    AUTO_FREE char *text = strndup(data, size);

    for (char *rest = text, *body; (body = strsep(&rest, "\n"));) {
        const char *method = strsep(&body, " "), *path = body ? strsep(&body, " ") : "/";
        AUTO_FREE char *request = NULL;
        int length = asprintf(&request, "%s %s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", method,
                              path, body ? strlen(body) : 0, body ? body : "");

        assert(length > 0);
        serve(request, length);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct fake_monitor fake;
    struct error err;

    memset(&config, 0, sizeof(config));
    config_init(&config);
    fake_monitor_init(&fake, &config);
    routes.monitor = &fake.calls;
    routes.telemetry = telemetry_open(&config, &err);
    log_set_level(LOG_OFF);

    if (size > 0 && data[0] == '#')
        serve_lines((const char *)data + 1, size - 1);
    for (size_t length; (length = serve((const char *)data, size)) > 0; size -= length)
        data += length;
    telemetry_close(routes.telemetry);
    return 0;
}
