#include "host/image/tool/unpack_jail.h"

#include "jail/helper_jail.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <sys/resource.h>

#define OPEN_FILES_MAX 64

static const struct jail_directory tree_directories[] = {{"the source", JAIL_FOR_READING}};

/* The filter lets nothing be opened for writing, and has no other call that these would unlock. */
static const struct jail_capability tree_capabilities[] = {
    JAIL_CAPABILITY(CAP_DAC_READ_SEARCH, "read files of any owner and mode"),
    JAIL_CAPABILITY(CAP_DAC_OVERRIDE, "the same, in a container that gives root only this"),
    JAIL_CAPABILITY(CAP_SYS_ADMIN, "read trusted.* attributes"),
};

static const struct jail_limit limits[] = {{RLIMIT_NOFILE, OPEN_FILES_MAX}, {RLIMIT_CORE, 0}};

/* clang-format off */
#define UNPACK_CALLS \
    JAIL_CALL("read", "read the source"), \
    JAIL_CALL("preadv", "read the source's first bytes, and the temporary file"), \
    JAIL_CALL("pwritev", "write the temporary file and the image"), \
    JAIL_CALL("ftruncate", "size the temporary file and the image"), \
    JAIL_CALL("lseek", "find a file's end and holes"), \
    JAIL_CALL("fcntl", "copy the source's descriptor", {JAIL_ARG(1, F_DUPFD_CLOEXEC)}), \
    JAIL_CALL("close", "close a file"), \
    JAIL_CALL("recvmsg", "receive the temporary file and the image"), \
    JAIL_CALL("write", "report progress and the result"), \
    JAIL_CALL("clock_gettime", "time the reports, where the vDSO cannot answer"), \
    JAIL_CALL("futex", "end the C library's set-up of iconv", {JAIL_ARG(1, FUTEX_WAKE_PRIVATE)}), \
    JAIL_CALL("getrandom", "seed the table of names, so that no archive can make it slow"), \
    JAIL_CALL("exit_group", "end the process"), \
    JAIL_CALL("mremap", "grow a table"), \
    JAIL_HEAP_CALLS

static const struct jail_rule archive_rules[] = {UNPACK_CALLS};

static const struct jail_rule tree_rules[] = {
    UNPACK_CALLS,
    JAIL_CALL("openat", "open a file or a directory, to read it", {JAIL_ARG_WITHOUT(2, O_ACCMODE | O_CREAT | O_TRUNC)}),
    JAIL_CALL("getdents64", "list a directory"),
    JAIL_CALL("fcntl", "start a listing", {JAIL_ARG(1, F_GETFL)}),
    JAIL_CALL("fcntl", "start a listing", {JAIL_ARG(1, F_SETFD)}),
    JAIL_CALL("newfstatat", "learn a file's type, owner, mode and times"),
    JAIL_CALL("fstat", "learn an open file's attributes"),
    JAIL_CALL("readlinkat", "read a symbolic link"),
    JAIL_CALL("llistxattr", "list a file's extended attributes"),
    JAIL_CALL("lgetxattr", "read an extended attribute"),
    JAIL_CALL("geteuid", "give the caller's files to root"),
    JAIL_CALL("getegid", "give the caller's files to root's group"),
};
/* clang-format on */

/*
 * No namespaces: in a user namespace, a tree's files would lose their owners. Calls are refused
 * softly, since the libraries try some that they can do without, such as opening iconv's modules.
 */
const struct jail_spec unpack_archive_jail_spec = {
    .program = "the importer",
    .limits = limits,
    .limit_count = ARRAY_SIZE(limits),
    .rules = archive_rules,
    .rule_count = ARRAY_SIZE(archive_rules),
    .role_count = 1,
    .refuses_softly = true,
};

const struct jail_spec unpack_tree_jail_spec = {
    .program = "the importer",
    .directories = tree_directories,
    .directory_count = ARRAY_SIZE(tree_directories),
    .capabilities = tree_capabilities,
    .capability_count = ARRAY_SIZE(tree_capabilities),
    .limits = limits,
    .limit_count = ARRAY_SIZE(limits),
    .rules = tree_rules,
    .rule_count = ARRAY_SIZE(tree_rules),
    .role_count = 1,
    .refuses_softly = true,
};
