#include "jail/jail_thread.h"

#include "jail/call_names.h"

#include <limits.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void sort_fds(int *fds, size_t count)
{
    for (size_t sorted = 1; sorted < count; sorted++) {
        int fd = fds[sorted];
        size_t place = sorted;

        for (; place > 0 && fds[place - 1] > fd; place--)
            fds[place] = fds[place - 1];
        fds[place] = fd;
    }
}

int jail_keep_only_fds(int *fds, size_t count, struct error *err)
{
    sort_fds(fds, count);

    /* From the top, so that the new table is made without what lies above. */
    int result = close_range((unsigned)fds[count - 1] + 1, UINT_MAX, CLOSE_RANGE_UNSHARE);
    for (size_t i = 0; i < count && result == 0; i++) {
        int first = i == 0 ? 0 : fds[i - 1] + 1;

        if (first < fds[i])
            result = close_range((unsigned)first, (unsigned)fds[i] - 1, 0);
    }
    if (result < 0)
        return error_host(err, "cannot give a thread its own descriptors (close_range: %m); use "
                               "Linux 5.9 or later, and allow that call in the container");
    return 0;
}

int jail_install_filter(const struct jail *jail, unsigned role, bool optional, struct error *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &jail->filters[role][optional]) < 0)
        return error_host(err,
                          "cannot install a seccomp filter: %m; %s never runs without "
                          "them, so use a kernel with CONFIG_SECCOMP_FILTER",
                          jail->spec->program);
    return 0;
}

const char *jail_call_name(int number)
{
    bool known = number >= 0 && number < JAIL_CALL_NAMES && jail_call_names[number][0];

    return known ? jail_call_names[number] : "an unknown system call";
}
