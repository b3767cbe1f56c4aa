#include "host/relay/relay_jail.h"

#include "host/common/reactor_jail.h"
#include "host/relay/relay_protocol.h"

#include <sys/resource.h>

static const struct jail_limit limits[] = {
    {RLIMIT_NOFILE, RELAY_OPEN_FILES_MAX},
    {RLIMIT_CORE, 0}, /* A core would hold the guest's data. */
};

/* clang-format off */
static const struct jail_rule rules[] = {
    REACTOR_JAIL_CALLS,
    JAIL_CALL("recvmsg", "receive both ends of a connection", {JAIL_ARG(0, RELAY_FD_CHANNEL)}),
    JAIL_CALL("recvfrom", "read from a connection"),
    JAIL_CALL("sendto", "write to a connection or the keeper, and never to an address", {{4, 0, "NULL"}}),
    JAIL_CALL("shutdown", "pass on a half-close"),
    JAIL_CALL("close", "end a connection"),
    JAIL_CALL("clock_gettime", "the event loop's time, where the vDSO cannot answer"),
    JAIL_CALL("exit_group", "end the process"),
    JAIL_HEAP_CALLS,
};
/* clang-format on */

const struct jail_spec relay_jail_spec = {
    .program = "the relay",
    .has_namespaces = true,
    .limits = limits,
    .limit_count = ARRAY_SIZE(limits),
    .rules = rules,
    .rule_count = ARRAY_SIZE(rules),
    .role_count = 1,
};
