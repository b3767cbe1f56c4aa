/* The filter on what a guest sends: nothing passes but what a rule allows. */
#pragma once

#include "base/egress_rule.h"

#define EGRESS_RULES_MAX   64
#define EGRESS_SOURCES_MAX 4

struct egress_config {
    bool enabled;
    struct egress_rule allowed[EGRESS_RULES_MAX];
    unsigned allowed_count;
    struct egress_rule sources[EGRESS_SOURCES_MAX]; /* The guest's own; any other is forged. */
    unsigned source_count;
};

struct egress_refusal {
    const char *reason;   /* A static text. */
    char destination[48]; /* Empty if the frame had none that could be read. */
    uint16_t port;
    uint8_t protocol;
};
