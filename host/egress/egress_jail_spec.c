#include "host/common/reactor_jail.h"
#include "host/egress/egress_helper.h"
#include "jail/helper_jail.h"

#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define STREAM_SOCKET (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

static const struct jail_limit limits[] = {
    {RLIMIT_NOFILE, RELAY_OPEN_FILES_MAX}, {RLIMIT_CORE, 0}, /* A core would hold the secrets. */
};

/* clang-format off */
static const struct jail_rule rules[] = {
    REACTOR_JAIL_CALLS,
    JAIL_CALL("recvmsg", "read from the guest, or receive a connection or rules from the keeper"),
    JAIL_CALL("sendmsg", "write to the guest, or answer for the keeper", {JAIL_ARG_WITHOUT(2, MSG_FASTOPEN)}),
    JAIL_CALL("recvfrom", "read from a server or the resolver"),
    JAIL_CALL("sendto", "write to a server or the resolver, and never to an address", {{4, 0, "NULL"}}),
    JAIL_CALL("socket", "reach a server", {JAIL_ARG(0, AF_INET), JAIL_ARG(1, STREAM_SOCKET)}),
    JAIL_CALL("socket", "reach a server", {JAIL_ARG(0, AF_INET6), JAIL_ARG(1, STREAM_SOCKET)}),
    JAIL_CALL("connect", "reach a server"),
    JAIL_CALL("setsockopt", "send at once, and give up on an address", {{1, 6, "IPPROTO_TCP"}}),
    JAIL_CALL("setsockopt", "pass on a reset", {JAIL_ARG(1, SOL_SOCKET), JAIL_ARG(2, SO_LINGER)}),
    JAIL_CALL("shutdown", "pass on a half-close"),
    JAIL_CALL("close", "end a connection"),
    JAIL_CALL("write", "report to the keeper", {JAIL_ARG(0, EGRESS_FD_REPORTS)}),
    JAIL_CALL("read", "read the host's certificates", {JAIL_ARG(0, EGRESS_FD_ROOTS)}),
    JAIL_CALL("lseek", "read the host's certificates again", {JAIL_ARG(0, EGRESS_FD_ROOTS)}),
    JAIL_CALL("preadv", "read new rules"),
    JAIL_CALL("newfstatat", "learn the size of new rules"),
    JAIL_CALL("fstat", "learn the size of new rules"),
    JAIL_CALL("getrandom", "make keys"),
    JAIL_CALL("getpid", "OpenSSL's check for a fork"),
    JAIL_CALL("futex", "end OpenSSL's set-up of a part", {JAIL_ARG(1, FUTEX_WAKE_PRIVATE)}),
    JAIL_CALL("sysinfo", "the C library's choice of how to sort a table"),
    JAIL_CALL("clock_gettime", "the time, where the vDSO cannot answer"),
    JAIL_CALL("exit_group", "end the process"),
    JAIL_CALL("mremap", "grow a buffer"),
    JAIL_HEAP_CALLS,
};
/* clang-format on */

/* Calls are refused softly, since OpenSSL and the C library try some that they can do without. */
const struct jail_spec egress_jail_spec = {
    .program = "the egress relay",
    .has_namespaces = true,
    .keeps_network = true,
    .limits = limits,
    .limit_count = ARRAY_SIZE(limits),
    .rules = rules,
    .rule_count = ARRAY_SIZE(rules),
    .role_count = 1,
    .refuses_softly = true,
};
