/*
 * One connection of a guest's to the relay, from its request to its end. passage.c takes the
 * request and judges it, dial.c reaches the server, and carry.c checks and moves the bytes. Both
 * sockets are watched for edges, so each step goes on until it would wait.
 */
#pragma once

#include "host/egress/first_bytes.h"
#include "host/egress/http_filter.h"
#include "host/egress/leg.h"
#include "host/egress/lookups.h"
#include "host/egress/proxy.h"
#include "host/egress/tls.h"

#include <sys/queue.h>

/* What a guest's connections have in common. */
struct gateway {
    struct reactor reactor;
    struct judge judge;
    struct secret secrets[SECRETS_MAX];
    size_t secret_count;
    struct proxies proxies;
    struct lookups lookups;
    struct tls_keys keys;
    int reports_fd;
    LIST_HEAD(, passage) passages;
    uint64_t connection_count, finished_count;
};

/* Bytes that one leg has given, and the other has yet to take. */
struct flow {
    size_t start, end;
    bool has_ended, is_finished; /* It has no more to give; the other leg has been told so. */
    uint64_t total_bytes;
    char *bytes;
};

enum passage_state {
    PASSAGE_ASKING,
    PASSAGE_RESOLVING,
    PASSAGE_FINDING_PROXY,
    PASSAGE_CONNECTING,
    PASSAGE_TUNNELLING, /* Through the host's proxy. */
    PASSAGE_SNIFFING,   /* The guest's first bytes have yet to show what it speaks. */
    PASSAGE_RAW,
    PASSAGE_HTTP,
    PASSAGE_PARTING,   /* There is no server, and `parting` is all that the guest gets. */
    PASSAGE_RESETTING, /* The guest has been told of a reset, and has yet to close. */
};

/* What a step returns. */
enum passage_step {
    PASSAGE_FAILS = -1, /* Both sides are reset. */
    PASSAGE_WAITS,
    PASSAGE_MOVES,
    PASSAGE_ENDS,
};

struct passage {
    struct gateway *gateway;
    LIST_ENTRY(passage) link;
    enum passage_state state;
    struct leg guest, server;
    struct egress_request request;
    size_t request_bytes;

    struct egress_subject subject;
    bool is_named;
    bool is_open; /* It has been reported as allowed, so its end is to be reported too. */
    bool has_address;
    uint8_t address[16];
    char advice[ADVICE_BYTES];

    const struct proxy *proxy;
    struct lookup_answer candidates; /* Where to connect: the server's addresses, or the proxy's. */
    unsigned next_candidate;

    char carried_name[EGRESS_NAME_BYTES]; /* In the TLS of a connection to an address. */
    struct first_line line;
    bool server_is_deaf; /* It takes no more, but its last bytes may still be to read. */
    struct http_filter *http;
    size_t output_start; /* What has gone of the filter's output. */
    BIO *certificates;
    struct flow up, down, parting;
    char buffers[2][CHUNK_DATA_BYTES];
};

/* Takes over `fd`. */
void passage_start(struct gateway *gateway, int fd);
/* After a name has been resolved. */
void passages_wake(struct gateway *gateway);
/* After the rules have changed: resets the connections that they no longer permit. */
void passages_judge_again(struct gateway *gateway);

/* For the files named above. */

void passage_report_verdict(struct passage *passage, const struct verdict *verdict);
void passage_report_end(struct passage *passage, bool is_reset);
/* Sets the advice. Returns PASSAGE_FAILS. */
enum passage_step passage_fail(struct passage *passage, const char *format, ...) PRINTF_LIKE(2);
/* Whether the relay ends the TLS of this connection. */
bool passage_is_inspected(const struct passage *passage);

enum passage_step dial_step(struct passage *passage);
enum passage_step carry_begin(struct passage *passage);
enum passage_step carry_step(struct passage *passage);
