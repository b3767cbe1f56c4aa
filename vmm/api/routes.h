/* What each request of the API does. Control thread only, inside an ARENA_SCOPE. */
#pragma once

#include "vmm/api/api.h"
#include "vmm/api/http.h"
#include "vmm/config/arena_json.h"

struct routes {
    struct config *config;
    struct telemetry *telemetry;
    const struct api_monitor *monitor;
    struct config before; /* What a request that fails goes back to. */
};

/* Only a GET sets *answer. A request that fails leaves the configuration as it was. */
int routes_handle(struct routes *routes, const struct http_request *request, const char *body,
                  json_t **answer, struct error *err);
