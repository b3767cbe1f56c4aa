#include "host/common/spawn.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>

/* `moved` receives the copies that were needed, for the caller to close. Returns an errno. */
static int plan_descriptors(const struct spawn *spawn, posix_spawn_file_actions_t *actions,
                            int *moved)
{
    int failure = 0;

    for (int target = 0; target < (int)spawn->fd_count && !failure; target++) {
        int source = spawn->fds[target];

        /* An earlier target has replaced this source by the time that its turn comes. */
        if (source >= 0 && source < target) {
            source = moved[target] = fcntl(source, F_DUPFD_CLOEXEC, (int)spawn->fd_count);
            if (source < 0)
                return errno;
        }
        failure = source < 0
                      ? posix_spawn_file_actions_addopen(actions, target, "/dev/null", O_RDWR, 0)
                      : posix_spawn_file_actions_adddup2(actions, source, target);
    }
    if (!failure && spawn->directory)
        failure = posix_spawn_file_actions_addchdir_np(actions, spawn->directory);
    return failure ? failure
                   : posix_spawn_file_actions_addclosefrom_np(actions, (int)spawn->fd_count);
}

pid_t spawn_program(const struct spawn *spawn, struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    char *nothing[] = {NULL};
    int moved[SPAWN_FDS_MAX];
    sigset_t all, none;
    pid_t pid = -1;

    assert(spawn->fd_count <= SPAWN_FDS_MAX);
    for (size_t i = 0; i < SPAWN_FDS_MAX; i++)
        moved[i] = -1;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                              (spawn->new_session ? POSIX_SPAWN_SETSID : 0));
    posix_spawn_file_actions_init(&actions);

    int failure = plan_descriptors(spawn, &actions, moved);
    if (!failure)
        failure = posix_spawnp(&pid, spawn->argv[0], &actions, &attributes,
                               (char *const *)spawn->argv, spawn->faces_guest ? nothing : environ);

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    for (size_t i = 0; i < spawn->fd_count; i++)
        close_fd(&moved[i]);
    errno = failure;
    return failure ? spawn_failure(spawn->argv[0], err) : pid;
}

int spawn_failure(const char *what, struct error *err)
{
    return error_host(err, "cannot run %s: %m%s", what,
                      errno == EAGAIN ? "; raise the limit on processes (ulimit -u, or the "
                                        "cgroup's pids.max)"
                                      : "");
}

pid_t fork_tied(int death_signal)
{
    pid_t parent = getpid(), pid = fork();

    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, death_signal) < 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    return pid;
}
