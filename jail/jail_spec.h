/*
 * A program's jail, as data. The program defines `const struct jail_spec NAME_spec`, and CMake's
 * thimble_jails() compiles its filters and defines `const struct jail NAME`.
 */
#pragma once

#include "base/util.h"

#include <linux/filter.h>

enum jail_layer_index {
    LAYER_USER_NAMESPACE,
    LAYER_MOUNT_NAMESPACE,
    LAYER_NETWORK_NAMESPACE,
    LAYER_IPC_NAMESPACE,
    LAYER_UTS_NAMESPACE,
    LAYER_ROOT,
    LAYER_NO_CAPABILITIES,
    LAYER_LANDLOCK,
    LAYER_LIMITS,
    LAYER_SECCOMP,
    JAIL_LAYERS,
};

struct jail_limit {
    int resource;
    uint64_t most;
};

enum jail_use {
    JAIL_FOR_SOCKETS, /* Connecting to them, and removing them. */
    JAIL_FOR_READING,
    JAIL_FOR_FILES,   /* Reading, writing, making and removing. */
    JAIL_FOR_SHARING, /* The same, with links, FIFOs, sockets and moves between directories. */
};

/* A kind of directory that stays in reach. Which ones those are is known only at run time. */
struct jail_directory {
    const char *name;
    enum jail_use use;
};

struct jail_capability {
    unsigned number;
    const char *name;
    const char *reason;
};

/* An argument that must have one value, in the bits of `mask` or else in all. Unused if nameless.
 */
struct jail_pin {
    unsigned index;
    uint64_t value;
    const char *name;
    uint64_t mask;
};

#define JAIL_RULE_PINS 2

struct jail_rule {
    unsigned roles; /* A bit for each role of a thread, and perhaps JAIL_OPTIONAL. */
    const char *call;
    const char *reason;
    struct jail_pin pins[JAIL_RULE_PINS];
};

/* The rule is left out of a second filter for each role, which a program takes when it can. */
#define JAIL_OPTIONAL (1U << 31)

struct jail_spec {
    const char *program; /* For messages: "the monitor". */
    /* The five namespaces and the root, or none of them. Every jail has the other layers. */
    bool has_namespaces;
    bool keeps_network; /* But for that one, and Landlock lets it connect. */
    const struct jail_directory *directories;
    size_t directory_count;
    const struct jail_capability *capabilities; /* Kept, if the program was started with them. */
    size_t capability_count;
    const struct jail_limit *limits;
    size_t limit_count;
    const struct jail_rule *rules;
    size_t rule_count;
    const char *failing_call; /* One more that Linux never runs, but that only fails with EPERM. */
    unsigned role_count;
    unsigned quiet_roles; /* A bit for each role that makes few calls with no fixed argument. */
    bool refuses_softly;  /* Any other call fails with EPERM, instead of raising SIGSYS. */
};

struct jail {
    const struct jail_spec *spec;
    const struct sock_fprog (*filters)[2]; /* By role, without and with the optional rules. */
};

static inline bool jail_rule_applies(const struct jail_rule *rule, unsigned role, bool optional)
{
    return rule->roles & BIT(role) && (optional || !(rule->roles & JAIL_OPTIONAL));
}

/* clang-format off */
#define JAIL_ARG(index, value) {index, value, #value}
/* clang-format on */
