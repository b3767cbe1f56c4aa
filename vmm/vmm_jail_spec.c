/* The monitor's jail. Its filters hold once the guest runs. */
#include "vmm/vmm_jail.h"

#include "vmm/config/config.h"

#include <asm/ioctls.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/if_tun.h>
#include <linux/io_uring.h>
#include <linux/kvm.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

/* The most that one thread holds: the vsock thread's connections, and numbers left by set-up. */
#define OPEN_FILES_MAX (VSOCK_CONNECTIONS_MAX + 256)

static const struct jail_directory directories[] = {
    [VMM_SOCKET_DIRECTORY] = {"the directory of each socket", JAIL_FOR_SOCKETS},
    [VMM_ALLOWED_DIRECTORY] = {"each --allow-dir", JAIL_FOR_FILES},
};

/* No limit on memory or processes: the filters allow no call that would take either. */
static const struct jail_limit limits[] = {
    {RLIMIT_NOFILE, OPEN_FILES_MAX},
    {RLIMIT_CORE, 0}, /* A core would hold the guest's data. */
    {RLIMIT_MEMLOCK, 0},
    {RLIMIT_MSGQUEUE, 0},
    {RLIMIT_NICE, 0},
    {RLIMIT_RTPRIO, 0},
};

enum {
    CONTROL = 1U << JAIL_CONTROL,
    VCPU = 1U << JAIL_VCPU,
    URING = 1U << JAIL_BLOCK_URING,
    SYNC = 1U << JAIL_BLOCK_SYNC,
    NET = 1U << JAIL_NET,
    VSOCK = 1U << JAIL_VSOCK,
    CONSOLE = 1U << JAIL_CONSOLE,
    BLOCK = URING | SYNC,
    DEVICES = BLOCK | NET | VSOCK | CONSOLE,
    ALL = CONTROL | VCPU | DEVICES,
};
#define API JAIL_OPTIONAL

/* clang-format off */
#define IOCTL(request, reason) "ioctl", reason, {{1, request, #request}}
/* transfer_calls.c turns every read and write into one of these two. */
#define NO_FLAGS {{5, 0, "no flags"}}

static const struct jail_rule rules[] = {
    {ALL, "pwritev2", "write to a back end, an eventfd, stderr, the log, a client or a snapshot", NO_FLAGS},
    {ALL & ~URING, "preadv2", "read a back end, an eventfd, a signal, a client or a snapshot", NO_FLAGS},
    {ALL, "futex", "wait for a lock or for another thread", {JAIL_ARG(1, FUTEX_WAIT_PRIVATE)}},
    {ALL, "futex", "wake a thread that waits", {JAIL_ARG(1, FUTEX_WAKE_PRIVATE)}},
    {ALL, "exit_group", "end the process"},
    {CONTROL | DEVICES, "epoll_pwait", "wait for work"},
    {CONTROL | NET | VSOCK | CONSOLE, "epoll_ctl", "choose what to wait for"},

    {VCPU, IOCTL(KVM_RUN, "run the guest")},
    {VCPU | API, IOCTL(KVM_GET_MP_STATE, "snapshots")},
    {VCPU | API, IOCTL(KVM_GET_VCPU_EVENTS, "snapshots")},

    {URING, "io_uring_enter", "submit to the ring, which has its own allow-list"},
    {SYNC, "fdatasync", "flush the disk"},
    {SYNC, "fallocate", "discard, and write zeroes"},
    {BLOCK | API, "recvmsg", "receive a swapped disk"},
    {BLOCK | API, "close", "let go of the disk that was swapped out"},
    {URING | API, "io_uring_register", "give the ring a swapped disk", {JAIL_ARG(1, IORING_REGISTER_FILES_UPDATE)}},

    {NET, IOCTL(TUNSETOFFLOAD, "make the tap's offloads follow the negotiated features")},
    {VSOCK | CONSOLE, "accept4", "take a connection from the host"},
    {VSOCK | CONSOLE, "close", "end a connection"},
    {VSOCK, "socket", "make a connection for the guest", {JAIL_ARG(0, AF_UNIX), JAIL_ARG(1, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)}},
    {VSOCK, "connect", "reach the socket of the port that the guest names"},
    {VSOCK, "shutdown", "pass on a half-close"},

    {CONTROL, IOCTL(TIOCGWINSZ, "follow the terminal's size")},
    {CONTROL, IOCTL(TCSETS, "restore the terminal's mode")},
    {CONTROL, IOCTL(FIONBIO, "make a shared standard stream blocking again")},
    {CONTROL, "unlinkat", "remove sockets at the end, and a snapshot's leftovers"},
    {CONTROL | API, "accept4", "take an API client"},
    {CONTROL | API, "recvmsg", "read a request, and learn that it does not come from this process"},
    {CONTROL | API, "close", "end a client's connection; close a file"},
    {CONTROL | API, "openat", "open a swapped disk or a snapshot's files"},
    {CONTROL | API, "statx", "learn what a path is, and where it lies"},
    {CONTROL | API, "lseek", "size a disk; find a snapshot's holes"},
    {CONTROL | API, "flock", "lock a swapped disk, or a snapshot's file"},
    {CONTROL | API, IOCTL(BLKSSZGET, "learn a swapped block device's sector size")},
    {CONTROL | API, "sendmsg", "hand a swapped disk to its thread"},
    {CONTROL | API, "ftruncate", "size a snapshot's memory file"},
    {CONTROL | API, "fdatasync", "make a snapshot durable"},
    {CONTROL | API, "mkdirat", "stage a snapshot directory"},
    {CONTROL | API, "getdents64", "see that a directory holds only a snapshot before replacing it"},
    {CONTROL | API, "renameat2", "put a finished snapshot in place"},
    {CONTROL | API, IOCTL(KVM_GET_DIRTY_LOG, "diff snapshots")},
    {CONTROL | API, "madvise", "give free guest memory back to the host", {JAIL_ARG(2, MADV_DONTNEED)}},

#include JAIL_ARCH_RULES
};
/* clang-format on */

const struct jail_spec vmm_jail_spec = {
    .program = "the monitor",
    .has_namespaces = true,
    .directories = directories,
    .directory_count = ARRAY_SIZE(directories),
    .limits = limits,
    .limit_count = ARRAY_SIZE(limits),
    .rules = rules,
    .rule_count = ARRAY_SIZE(rules),
    .failing_call = "clock_gettime", /* See clock_ns(). */
    .role_count = JAIL_ROLES,
    /* vsock's cache is the slowest to fill, and its calls are many only when each moves much. */
    .quiet_roles = CONTROL | VCPU | VSOCK | CONSOLE,
};
