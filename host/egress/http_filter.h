/*
 * Judges the HTTP/1 requests of one connection, and puts secrets into them. llhttp parses; each
 * head and each chunk is then written anew, so that the server cannot read them in another way.
 * Requests go one at a time, each after the last one's response. Responses pass as they are, and
 * are only watched. Nothing here waits.
 */
#pragma once

#include "host/egress/egress_report.h"

#include <llhttp.h>

#define HTTP_HEAD_BYTES (64 * KIB)
/* The most that one call takes, and what that can become. */
#define HTTP_INPUT_BYTES  (64 * KIB)
#define HTTP_OUTPUT_BYTES (2 * HTTP_HEAD_BYTES + 2 * HTTP_INPUT_BYTES)

struct http_setting {
    const struct judge *judge;
    const struct egress_subject *subject;
    bool is_named; /* The subject is a name, and not an address. */
    bool is_tls;   /* The server's end is TLS, and verified. Only then are secrets put in. */
    const struct secret *secrets;
    size_t secret_count;
    const char *proxy_headers; /* Not NULL if the server's end is a proxy that takes whole URLs. */
};

struct http_filter {
    struct http_setting setting;
    llhttp_t requests, responses;
    bool is_sending, is_answering; /* The present request, and its response, have yet to end. */
    bool is_chunked, asks_for_tunnel;
    bool is_tunnel; /* A WebSocket has begun: what follows is not HTTP. */
    bool is_blind;  /* A response could not be parsed, so no further request can be told apart. */

    /* Of the present request. */
    char method[sizeof("SET_PARAMETER")], path[REQUEST_PATH_BYTES];
    char rule[SITE_RULE_MAX_BYTES + 1];
    unsigned status;
    uint64_t sent_bytes, received_bytes;
    unsigned secrets_used;

    unsigned refusal_status; /* Not 0 once a request has been refused, as `advice` says. */
    char advice[ADVICE_BYTES];

    size_t head_bytes, output_bytes;
    char head[HTTP_HEAD_BYTES]; /* The target, then names and values, each with a NUL. */
    char output[HTTP_OUTPUT_BYTES];
};

struct http_filter *http_filter_create(const struct http_setting *setting);
/* Reports a request that is under way. Takes NULL. */
void http_filter_destroy(struct http_filter *filter);

/*
 * Takes what it can of the guest's bytes, and replaces `output` by what the server is to get.
 * Returns how many it took, which is 0 while a response is awaited; or -1 if the connection must
 * end. If there is a `refusal_status` then, `output` is a response for the guest.
 */
ssize_t http_filter_take(struct http_filter *filter, const char *bytes, size_t length);
/* Shows it the server's bytes. */
void http_filter_watch(struct http_filter *filter, const char *bytes, size_t length);

/* After the rules have changed: whether they allow the request or the WebSocket under way. */
bool http_filter_may_go_on(const struct http_filter *filter);

/* For http_head.c. */
bool http_head_pass(struct http_filter *filter);
bool http_output(struct http_filter *filter, const void *bytes, size_t length);
/* Returns false. */
bool http_refuse(struct http_filter *filter, unsigned status, const char *why);
struct verdict http_judge(const struct http_filter *filter);
