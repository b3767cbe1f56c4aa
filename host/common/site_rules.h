/* The rules of --allow and --deny as the relay takes them, and the value of --secret. Any thread.
 */
#pragma once

#include "base/egress_rule.h"
#include "host/common/settings.h"
#include "host/common/values.h"
#include "protocol/egress_protocol.h"

#define SITE_RULE_MAX_BYTES 1024
#define SECRETS_MAX         32
#define SECRET_MAX_BYTES    7000
#define HTTP_PORT           80
#define HTTPS_PORT          443

enum site_kind {
    SITE_ADDRESS, /* Or `public`. The only kind that the monitor's filter knows. */
    SITE_NAME,
    SITE_HTTP,
    SITE_ALL,
};

struct site_rule {
    enum site_kind kind;
    bool denies;
    struct egress_rule address;   /* Its ports count for every kind. */
    char name[EGRESS_NAME_BYTES]; /* In lower case. For a wildcard, from the dot on. */
    bool is_tls;                  /* These three are of SITE_HTTP. */
    size_t methods_bytes;         /* The text begins with so many, between commas; or 0 for any. */
    size_t path_offset;           /* In the text. */
    char text[SITE_RULE_MAX_BYTES + 1];
};

int site_rule_parse(const char *text, bool denies, struct site_rule *rule, struct error *err);

/*
 * Makes a name lower case, and drops a dot at its end. Returns false unless it is a host's name,
 * which no resolver would take for an address.
 */
bool site_name_tidy(const char *text, size_t length, char name[EGRESS_NAME_BYTES]);
bool site_rule_has_name(const struct site_rule *rule, const char *name);
/* With no ports, an --allow of a name is for those of HTTP and HTTPS, and any other rule for all.
 */
bool site_rule_has_port(const struct site_rule *rule, uint16_t port);

int value_allow(struct value *value, struct error *err);
int value_deny(struct value *value, struct error *err);

/* VARIABLE@NAME[:PORT]. The form that is kept has "=" and the host's value after that. */
int value_secret(struct value *value, struct error *err);

struct secret {
    char placeholder[sizeof("THIMBLE_SECRET__PLACEHOLDER") + RULE_MAX_BYTES];
    size_t variable_bytes; /* The kept form begins with the variable's name. */
    struct site_rule site;
    const char *value; /* In the kept form. */
};

int secret_parse(const char *text, struct secret *secret, struct error *err);

/* Refuses what the guest's kind of network cannot enforce. */
int site_check_settings(const struct settings *settings, struct error *err);
/* Whether the guest needs the relay, and whether it has to trust that. */
bool site_needs_relay(const struct settings *settings);
bool site_needs_trust(const struct settings *settings);
