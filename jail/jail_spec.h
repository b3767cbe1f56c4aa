/* The system calls that each thread may make once the guest runs, and why. */
#pragma once

#include "base/util.h"

enum jail_role {
    JAIL_CONTROL,
    JAIL_VCPU,
    JAIL_BLOCK_URING,
    JAIL_BLOCK_SYNC,
    JAIL_NET,
    JAIL_VSOCK,
    JAIL_CONSOLE,
    JAIL_ROLES,
};

/* An argument that must have one value. It is unused if `name` is NULL. */
struct jail_pin {
    unsigned index;
    uint64_t value;
    const char *name;
};

#define JAIL_RULE_PINS 2

struct jail_rule {
    unsigned
        roles; /* A bit for each role, and JAIL_WITH_API if it holds only with an API socket. */
    const char *call;
    const char *reason;
    struct jail_pin pins[JAIL_RULE_PINS];
};

#define JAIL_WITH_API (1U << JAIL_ROLES)

extern const struct jail_rule jail_rules[];
extern const size_t jail_rule_count;

static inline bool jail_rule_applies(const struct jail_rule *rule, enum jail_role role, bool api)
{
    return rule->roles & BIT(role) && (api || !(rule->roles & JAIL_WITH_API));
}
