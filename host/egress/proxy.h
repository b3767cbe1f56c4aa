/* The host's own proxies, as HTTPS_PROXY, HTTP_PROXY and NO_PROXY name them. */
#pragma once

#include "host/common/site_rules.h"

#define PROXY_URL_BYTES 1024

struct proxy {
    char host[EGRESS_NAME_BYTES]; /* Empty if there is none. */
    uint16_t port;
    char headers[2 * PROXY_URL_BYTES]; /* Its login, as a line of a request; or empty. */
};

struct proxies {
    struct proxy for_http, for_rest;
    const char *exceptions;
};

/* Reads the fields that are named as the variables, in lower case. The frame must last. */
int proxies_read(struct proxies *proxies, const struct frame *frame, struct error *err);

/* NULL if the host is reached directly. `address` is NULL for a name. */
const struct proxy *proxies_choose(const struct proxies *proxies, const char *host,
                                   const uint8_t *address, uint16_t port);

/* Whether the text is an IPv4 or IPv6 address. */
bool address_from_text(const char *text, uint8_t address[16]);
