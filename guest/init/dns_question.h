/* The question of a DNS query: RFC 1035, section 4.1.2. */
#pragma once

#include "base/util.h"
#include "protocol/egress_protocol.h"

struct dns_question {
    char name[EGRESS_NAME_BYTES]; /* In lower case. */
    unsigned type;
    size_t length; /* In the message. */
};

/* `bytes` is what follows the message's header. */
bool dns_question_read(const uint8_t *bytes, size_t available, struct dns_question *question);
