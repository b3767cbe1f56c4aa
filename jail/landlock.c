/* Linux's Documentation/userspace-api/landlock.rst. The headers of Debian 12 stop at version 2. */
#include "jail/jail_view.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define ACCESS_FS_VERSION_1 (BIT(13) - 1)
#define ACCESS_FS_REFER     BIT(13)
#define ACCESS_FS_TRUNCATE  BIT(14)
#define ACCESS_FS_IOCTL_DEV BIT(15)
#define ACCESS_NET_BIND     BIT(0)
#define ACCESS_NET_TCP      (ACCESS_NET_BIND | BIT(1))
#define SCOPE_SOCKETS       BIT(0)
#define SCOPE_SIGNALS       BIT(1)

#define ACCESS_FS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_FS_FILES                                                                            \
    (ACCESS_FS_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |                \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |                                \
     LANDLOCK_ACCESS_FS_REMOVE_DIR | ACCESS_FS_TRUNCATE)
/* What a rule may allow if it is about one file. */
#define ACCESS_FS_ONE_FILE                                                                         \
    (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_FS_TRUNCATE)

static const uint64_t access_for[] = {
    [JAIL_FOR_SOCKETS] = LANDLOCK_ACCESS_FS_REMOVE_FILE,
    [JAIL_FOR_READING] = ACCESS_FS_READ,
    [JAIL_FOR_FILES] = ACCESS_FS_FILES | ACCESS_FS_IOCTL_DEV,
    [JAIL_FOR_SHARING] = ACCESS_FS_FILES | LANDLOCK_ACCESS_FS_MAKE_SYM |
                         LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SOCK |
                         ACCESS_FS_REFER,
};

/* An older kernel takes the longer struct as long as what it does not know is zero. */
struct ruleset {
    uint64_t handled_fs, handled_net, scoped;
};

static struct ruleset everything_in(long version)
{
    return (struct ruleset){
        .handled_fs = ACCESS_FS_VERSION_1 | (version >= 2 ? ACCESS_FS_REFER : 0) |
                      (version >= 3 ? ACCESS_FS_TRUNCATE : 0) |
                      (version >= 5 ? ACCESS_FS_IOCTL_DEV : 0),
        .handled_net = version >= 4 ? ACCESS_NET_TCP : 0,
        .scoped = version >= 6 ? SCOPE_SOCKETS | SCOPE_SIGNALS : 0,
    };
}

static int allow(int ruleset_fd, const struct view_dir *dir, uint64_t handled)
{
    AUTO_CLOSE int fd = dir->real ? open(dir->real, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct landlock_path_beneath_attr rule = {
        .allowed_access = access_for[dir->kind->use] & handled,
        .parent_fd = dir->real ? fd : dir->fd,
    };
    struct stat info;

    /* A directory that this user cannot reach needs no rule. */
    if (rule.parent_fd < 0)
        return errno == EACCES ? 0 : -1;
    if (!dir->real && fstat(dir->fd, &info) == 0 && !S_ISDIR(info.st_mode))
        rule.allowed_access &= ACCESS_FS_ONE_FILE;
    /* Version 1 forbids every move between directories. */
    errno = EOPNOTSUPP;
    if (dir->kind->use == JAIL_FOR_SHARING && !(handled & ACCESS_FS_REFER))
        return -1;
    return (int)syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int view_apply_landlock(const struct view *view, bool may_connect)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 0)
        return errno;

    struct ruleset ruleset = everything_in(version);
    ruleset.handled_net &= may_connect ? ACCESS_NET_BIND : ACCESS_NET_TCP;
    AUTO_CLOSE int fd = (int)syscall(SYS_landlock_create_ruleset, &ruleset, sizeof(ruleset), 0);
    if (fd < 0)
        return errno;
    for (unsigned i = 0; i < view->count; i++)
        if (allow(fd, &view->dirs[i], ruleset.handled_fs) < 0)
            return errno;
    return syscall(SYS_landlock_restrict_self, fd, 0) < 0 ? errno : 0;
}
