#include "host/common/reactor_jail.h"
#include "host/share/share_jail.h"
#include "host/share/share_protocol.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static const struct jail_directory directories[] = {
    [SHARE_DIRECTORY_WRITABLE] = {"each rw share", JAIL_FOR_SHARING},
    [SHARE_DIRECTORY_READ_ONLY] = {"each ro or overlay share", JAIL_FOR_READING},
};

/* In an ordinary user's namespace, these reach only that user's own files. */
static const struct jail_capability capabilities[] = {
    JAIL_CAPABILITY(CAP_DAC_OVERRIDE, "let the guest's root write a file of any mode"),
    JAIL_CAPABILITY(CAP_FOWNER, "for the host's root, set the mode and times of any file"),
    /* The last is only for a pod. */
    JAIL_CAPABILITY(CAP_CHOWN, "give the files of a pod's volumes their owners"),
};

static const struct jail_limit limits[] = {
    {RLIMIT_NOFILE, SHARE_HANDLES_MAX + SHARE_SPARE_FDS},
    {RLIMIT_CORE, 0},
};

/* clang-format off */
static const struct jail_rule rules[] = {
    REACTOR_JAIL_CALLS,
    JAIL_CALL("recvmsg", "receive a listener from the keeper", {JAIL_ARG(0, SHARE_FD_CHANNEL)}),
    JAIL_CALL("sendmsg", "answer the keeper"),
    JAIL_CALL("accept4", "take the guest's connection"),
    JAIL_CALL("recvfrom", "read requests"),
    JAIL_CALL("sendto", "write answers, and never to an address", {{4, 0, "NULL"}}),
    JAIL_CALL("openat2", "find a path beneath a share"),
    JAIL_CALL("openat", "open what was found, or make a file", {JAIL_ARG_WITHOUT(3, S_ISUID | S_ISGID)}),
    JAIL_CALL("close", "close a file"),
    JAIL_CALL("fcntl", "copy a descriptor", {JAIL_ARG(1, F_DUPFD_CLOEXEC)}),
    JAIL_CALL("fcntl", "start a listing", {JAIL_ARG(1, F_GETFL)}),
    JAIL_CALL("fcntl", "start a listing", {JAIL_ARG(1, F_SETFD)}),
    JAIL_CALL("newfstatat", "learn a file's type, mode, size and times"),
    JAIL_CALL("fstat", "learn an open file's attributes"),
    JAIL_CALL("fstatfs", "learn a file system's type and free space"),
    JAIL_CALL("ioctl", "learn whether a folder ignores letter case", {JAIL_ARG(1, FS_IOC_GETFLAGS)}),
    JAIL_CALL("getdents64", "list a folder"),
    JAIL_CALL("lseek", "find a place in a listing, or a hole"),
    JAIL_CALL("readlinkat", "read a symbolic link"),
    JAIL_CALL("preadv", "read a file"),
    JAIL_CALL("pwritev2", "write a file"),
    JAIL_CALL("read", "read what a fork inherits"),
    JAIL_CALL("write", "save what a fork inherits, report a change, or note which version the guest has read"),
    JAIL_CALL("ftruncate", "set a file's size"),
    JAIL_CALL("fallocate", "reserve space, or punch a hole"),
    JAIL_CALL("fsync", "write a file out"),
    JAIL_CALL("fdatasync", "write a file's content out"),
    JAIL_CALL("fchmodat", "set a mode", {JAIL_ARG_WITHOUT(2, S_ISUID)}),
    JAIL_CALL("utimensat", "set times"),
    JAIL_CALL("mkdirat", "make a folder"),
    JAIL_CALL("mknodat", "make a file, a FIFO or a socket's name", {JAIL_ARG_WITHOUT(2, S_IFCHR | S_ISUID | S_ISGID)}),
    JAIL_CALL("symlinkat", "make a symbolic link"),
    JAIL_CALL("linkat", "make a hard link"),
    JAIL_CALL("unlinkat", "remove a name"),
    JAIL_CALL("renameat2", "move a name"),
#ifdef SYS_renameat
    JAIL_CALL("renameat", "move a name, as the C library does it with no flags"),
#endif
    JAIL_CALL("getrandom", "choose where the numbers of nodes start"),
    JAIL_CALL("clock_gettime", "the time, where the vDSO cannot answer"),
    JAIL_CALL("exit_group", "end the process"),
    JAIL_CALL("mremap", "grow a table"),
    JAIL_CALL("sysinfo", "the C library's choice of how to sort a table"),
    JAIL_HEAP_CALLS,
    /* The last is only for a pod. */
    JAIL_CALL("fchownat", "set an owner"),
};
/* clang-format on */

/* clang-format off */
#define SHARE_SPEC(left_out) { \
    .program = "the share helper", \
    .has_namespaces = true, \
    .directories = directories, \
    .directory_count = ARRAY_SIZE(directories), \
    .capabilities = capabilities, \
    .capability_count = ARRAY_SIZE(capabilities) - (left_out), \
    .limits = limits, \
    .limit_count = ARRAY_SIZE(limits), \
    .rules = rules, \
    .rule_count = ARRAY_SIZE(rules) - (left_out), \
    .role_count = 1, \
}
/* clang-format on */

const struct jail_spec share_jail_spec = SHARE_SPEC(1);
const struct jail_spec pod_share_jail_spec = SHARE_SPEC(0);
