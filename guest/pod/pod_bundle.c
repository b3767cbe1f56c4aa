/* A container's files and mounts in the guest, and the calls of crun. */
#include "base/io.h"
#include "guest/pod/pod_tool.h"

#include <ctype.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define CRUN_ARGUMENTS_MAX 16
#define OPEN_FOLDERS_MAX   32
#define LINE_BYTES         256

struct pod_path pod_path(const char *format, ...)
{
    struct pod_path path;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(path.text, sizeof(path.text), format, arguments);
    va_end(arguments);
    return path;
}

size_t pod_read(const char *path, char *text, size_t size_bytes)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t result = read_full(fd, text, size_bytes - 1);
    size_t length = result > 0 ? (size_t)result : 0;

    text[length] = '\0';
    return length;
}

/* The log's last line says why crun gave up. Some versions put "TIME: " before it. */
static int explain_crun(const char *log_path, struct error *err)
{
    char log[4 * ERROR_MESSAGE_BYTES];
    size_t length = pod_read(log_path, log, sizeof(log));

    if (length > 0)
        log[length - 1] = '\0';

    /* Docker chooses its status, 126 or 127, by the words for errno as Go spells them. */
    char *cause = strrchr(log, ':');
    if (cause && cause[1] == ' ')
        cause[2] = (char)tolower((unsigned char)cause[2]);

    const char *line = strrchr(log, '\n') ? strrchr(log, '\n') + 1 : log;
    const char *time_end = isdigit((unsigned char)line[0]) ? strstr(line, "Z: ") : NULL;
    if (!line[0])
        return error_host(err, "crun failed, and gave no reason");
    return error_config(err, "%s", time_end ? time_end + strlen("Z: ") : line);
}

int pod_run_crun(const char *key, const char *const *arguments, struct error *err)
{
    struct pod_path log = pod_path(POD_BUNDLES "/%s/log", key);
    const char *argv[CRUN_ARGUMENTS_MAX] = {POD_CRUN, "--log", log.text};
    int status;

    for (const char **next = argv + 3; (*next++ = *arguments++);)
        continue;

    pid_t pid = fork();
    if (pid == 0) {
        sigset_t none;

        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        /* crun takes an oomScoreAdj of 0 for none, and would pass our own on. */
        write_text_file(OOM_SCORE_PATH, "0");
        execv(argv[0], (char *const *)argv);
        _exit(EXIT_FAILURE);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return error_host(err, "the guest cannot start crun: %m");
    return status == 0 ? 0 : explain_crun(log.text, err);
}

/* The layer ends with the container, so `volatile` spares it all syncing. */
int pod_mount_root(const char *key, struct error *err)
{
    struct pod_path lower = pod_path(POD_GRANTS "/" POD_ROOT_PREFIX "%s", key);
    struct pod_path options =
        pod_path("lowerdir=%s,upperdir=upper,workdir=work,redirect_dir=on,volatile", lower.text);
    struct stat top;

    if (stat(lower.text, &top) < 0 || mkdir("upper", 0) < 0 || mkdir("work", 0) < 0 ||
        mkdir(POD_ROOT_NAME, 0) < 0 || chown("upper", top.st_uid, top.st_gid) < 0 ||
        chmod("upper", top.st_mode) < 0 ||
        mount("overlay", POD_ROOT_NAME, "overlay", MS_NOATIME, options.text) < 0)
        return error_host(err, "the guest cannot mount the container's root: %m");
    return 0;
}

int pod_mount_shared_memory(const char *name, const char *size_bytes, struct error *err)
{
    AUTO_CLOSE int lock_fd = open(POD_BUNDLES, O_RDONLY | O_CLOEXEC);
    struct pod_path path = pod_path(POD_BUNDLES "/%s", name);

    flock(lock_fd, LOCK_EX);
    if (mkdir(path.text, 0) < 0 ? errno != EEXIST
                                : mount("shm", path.text, "tmpfs", MS_NOSUID | MS_NODEV,
                                        pod_path("size=%s", size_bytes).text) < 0)
        return error_host(err, "the guest cannot mount /dev/shm: %m");
    return 0;
}

static int remove_name(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void pod_remove_folder(const char *key)
{
    nftw(pod_path(POD_BUNDLES "/%s", key).text, remove_name, OPEN_FOLDERS_MAX,
         FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* The host may ask twice, or after a creation that failed. */
int pod_finish(char **arguments, struct error *err)
{
    const char *key = arguments[0];
    char events[LINE_BYTES];

    if (pod_read(pod_path(CGROUP_MOUNT POD_CGROUPS "/%s/memory.events", key).text, events,
                 sizeof(events)) > 0 &&
        !strstr(events, "\noom_kill 0\n"))
        puts(POD_OUT_OF_MEMORY);
    pod_run_crun(key, (const char *[]){"delete", "--force", key, NULL}, err);
    umount2(pod_path(POD_BUNDLES "/%s/" POD_ROOT_NAME, key).text, MNT_DETACH);
    pod_remove_folder(key);
    return 0;
}

int pod_ps(char **arguments, struct error *err)
{
    FILE *members =
        fopen(pod_path(CGROUP_MOUNT POD_CGROUPS "/%s/cgroup.procs", arguments[0]).text, "re");
    char line[LINE_BYTES], command[LINE_BYTES];

    if (!members)
        return error_host(err, "cannot list the container's processes: %m");
    puts("PID     COMMAND");
    while (fgets(line, sizeof(line), members)) {
        long pid = strtol(line, NULL, 10);
        size_t length = pod_read(pod_path("/proc/%ld/cmdline", pid).text, command, sizeof(command));

        for (size_t i = 0; i + 1 < length; i++) {
            if (command[i] == '\0' || command[i] == '\n')
                command[i] = ' ';
        }
        printf("%-7ld %s\n", pid, command);
    }
    (void)fclose(members);
    return 0;
}
