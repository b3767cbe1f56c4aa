/* Decides what a guest may reach. Nothing here does any I/O. A --deny always wins. */
#pragma once

#include "host/common/site_rules.h"

#define REQUEST_PATH_BYTES 8192

struct judge {
    struct site_rule *rules;
    size_t rule_count;
    struct host_addresses own;
};

struct verdict {
    bool allows;
    const char *rule; /* The one that decided, or NULL if none matched. */
};

/* Replaces the rules by the fields "allow" and "deny", or on failure leaves them. */
int judge_load(struct judge *judge, const struct frame *frame, struct error *err);

/* `port` is 0 for a lookup. */
struct verdict judge_name(const struct judge *judge, const char *name, uint16_t port);
/* Whether a rule allows the name itself, and not only as part of the Internet. */
bool judge_lists(const struct judge *judge, const char *name, uint16_t port);
/* `named` is the verdict on the name that resolved to the address, or NULL if the guest gave that.
 */
struct verdict judge_address(const struct judge *judge, const uint8_t address[16], uint16_t port,
                             const struct verdict *named);

/* Whether HTTP rules apply, so that nothing but HTTP may pass. */
bool judge_limits(const struct judge *judge, const char *name, uint16_t port);
/*
 * Whether a connection that an address rule allows must not carry this name, which would get around
 * the name's own rules. With NULL: whether there is any such name.
 */
bool judge_reserves(const struct judge *judge, const char *name, uint16_t port);

struct request_line {
    const char *name;
    uint16_t port;
    bool is_tls;
    const char *method;
    const char *path; /* Normalised, and with no query. */
};

/* For a name that is allowed, and limited. */
struct verdict judge_request(const struct judge *judge, const struct request_line *request);

/*
 * RFC 3986, section 6.2.2, and runs of slashes become one. With `is_thorough` it goes as far as any
 * server might: it decodes everything, takes \ for /, and drops ;parameters. `path` begins with a
 * slash, and is changed in place.
 */
void path_normalise(char *path, bool is_thorough);
/* Whether servers differ in where a path leads that is normal, but not thoroughly so. */
bool path_is_ambiguous(const char *normal);
