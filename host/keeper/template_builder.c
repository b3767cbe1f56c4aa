#include "host/keeper/template_builder.h"

#include "base/io.h"
#include "base/snapshot_file.h"
#include "base/unix_socket.h"
#include "host/common/api_client.h"
#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "host/common/spawn.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/huge_pages.h"
#include "host/keeper/job.h"
#include "host/keeper/monitor_calls.h"
#include "host/keeper/monitor_process.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define BUILD_MS 120000
/* The kernel finishes its boot in the background, and each guest would repeat what is left. */
#define SETTLE_MS         100
#define PLACEHOLDER_BYTES 4096
#define BUILDER_NICENESS  10
/* A kernel that uses more than so many times the usual memory is not saved. */
#define GREED_FACTOR 2

/* The process ends with the work, so it closes nothing. */
struct template_draft {
    struct guest_plan plan;
    char net[sizeof("fd=2147483647")];
    int fds[MONITOR_FD_DISKS + DISKS_MAX + 1];
    size_t fd_count;
    int owner_fd; /* It also hangs up when the monitor ends. */
    pid_t monitor_pid;
    uint64_t deadline_ns;
    struct error err;
};

static int add_placeholder(struct template_draft *draft, bool read_only)
{
    struct disks *disks = &draft->plan.disks;
    char name[] = "disk-a";

    name[strlen(name) - 1] = (char)('a' + disks->count);
    int fd = create_empty(AT_FDCWD, name);
    disks->items[disks->count++] = (struct guest_disk){fd, .read_only = read_only, .raw = true};
    draft->fds[draft->fd_count++] = fd;
    return ftruncate(fd, PLACEHOLDER_BYTES);
}

/*
 * The guest's driver takes a tap's offloads once and for all, so a tap it must be. This one lies in
 * a network namespace of its own, which needs no privilege and leads nowhere.
 */
static int open_lonely_tap(void)
{
    long pid = syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWNET | CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    int status;

    if (pid == 0) {
        struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
        int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

        _exit(ioctl(fd, TUNSETIFF, &request) < 0 ? 0 : fd);
    }
    if (pid < 0 || waitpid((pid_t)pid, &status, 0) < 0 || !WIFEXITED(status))
        return -1;
    return WEXITSTATUS(status) ? WEXITSTATUS(status) : -1;
}

/* It passes nothing: no rule allows it, and nobody is at its other end. */
static int add_link(struct template_draft *draft, enum link_kind kind)
{
    draft->plan.link.kind = kind;
    strcpy(draft->plan.link.mac, "02:00:00:00:00:01");
    if (kind == LINK_USER)
        return unix_listen(MONITOR_DIRECTORY "/" MONITOR_PASST_SOCKET, &draft->err);
    if (kind == LINK_NONE)
        return 0;
    snprintf(draft->net, sizeof(draft->net), "fd=%zu", draft->fd_count);
    draft->plan.settings.net = draft->net;
    return draft->fds[draft->fd_count++] = open_lonely_tap();
}

/* It takes from the guest's plan only what is in the key, and the jail. */
static int launch_blank(struct template_draft *draft, const struct guest_plan *plan)
{
    const struct settings *settings = &plan->settings;
    AUTO_ARGUMENTS struct arguments arguments = {0};
    int owner[2];

    draft->plan = (struct guest_plan){
        .settings = {.kernel = settings->kernel,
                     .cmdline = settings->cmdline,
                     .cpu = settings->cpu,
                     .jail = settings->jail},
        .name = "template",
        .cpus = plan->cpus,
        .memory_bytes = plan->memory_bytes,
    };
    memset(draft->fds, -1, sizeof(draft->fds));
    draft->fd_count = MONITOR_FD_DISKS;
    for (size_t i = 0; i < plan->disks.count; i++) {
        if (add_placeholder(draft, plan->disks.items[i].read_only) < 0)
            return -1;
    }
    if (add_link(draft, plan->link.kind) < 0 ||
        monitor_arguments(&draft->plan, MONITOR_BOOTS, &arguments, &draft->err) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, owner) < 0)
        return -1;

    AUTO_CLOSE int monitors_end = owner[0];
    draft->fds[MONITOR_FD_OWNER] = monitors_end;
    draft->owner_fd = owner[1];
    return draft->monitor_pid =
               spawn_program(&(struct spawn){.argv = (const char *const *)arguments.items,
                                             .fds = draft->fds,
                                             .fd_count = draft->fd_count,
                                             .directory = MONITOR_DIRECTORY,
                                             .faces_guest = true},
                             &draft->err);
}

static bool await_input(const struct template_draft *draft, int fd)
{
    struct pollfd fds[] = {{fd, POLLIN}, {draft->owner_fd, POLLIN}};

    return poll_until(fds, ARRAY_SIZE(fds), draft->deadline_ns) > 0 && !fds[1].revents;
}

/* That init speaks is all that counts, and what it says is not read. */
static int await_init(const struct template_draft *draft, int listener_fd)
{
    AUTO_CLOSE int fd =
        await_input(draft, listener_fd) ? accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC) : -1;

    return fd >= 0 && await_input(draft, fd) ? 0 : -1;
}

static int call_monitor(struct template_draft *draft, enum monitor_call call)
{
    AUTO_FREE char *request = monitor_call_text(call);
    AUTO_CLOSE int fd = monitor_connect(MONITOR_API_SOCKET);
    char answer[TALK_ANSWER_BYTES];
    int verdict = request && write_full(fd, request, strlen(request)) == 0 ? 0 : -1;

    for (size_t length = 0; verdict == 0;) {
        ssize_t more =
            await_input(draft, fd) ? read(fd, answer + length, sizeof(answer) - length) : 0;

        if (more <= 0)
            return -1;
        length += (size_t)more;
        verdict = api_judge_answer(answer, length, NULL, &draft->err);
    }
    return verdict;
}

/* A hostile kernel could fill its memory, and with that the user's disk. */
static bool is_modest(const struct template_draft *draft)
{
    char path[sizeof("/proc/2147483647/statm")], sizes[128] = "";

    snprintf(path, sizeof(path), "/proc/%d/statm", draft->monitor_pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *resident = read(fd, sizes, sizeof(sizes) - 1) > 0 ? strchr(sizes, ' ') : NULL;
    return resident && strtoull(resident, NULL, 10) * (uint64_t)getpagesize() <=
                           GREED_FACTOR * template_usual_bytes(draft->plan.memory_bytes);
}

static int boot_and_save(struct template_draft *draft, const struct guest_plan *plan)
{
    int listener_fd =
        monitor_prepare(&draft->err) < 0 ? -1 : monitor_listen(PROTOCOL_PORT, &draft->err);

    if (listener_fd < 0 || launch_blank(draft, plan) < 0 || await_init(draft, listener_fd) < 0 ||
        readable_by(draft->owner_fd, deadline_after(SETTLE_MS)) ||
        call_monitor(draft, CALL_PAUSE) < 0 || !is_modest(draft))
        return -1;
    return call_monitor(draft, CALL_SAVE_TRANSIENT);
}

static int build(const struct template *template, const struct guest_plan *plan)
{
    struct template_draft draft = {.deadline_ns = deadline_after(BUILD_MS)};

    if (fchdir(template->cache_fd) < 0 || !template_make_room(template, plan->memory_bytes) ||
        mkdir(TEMPLATE_DRAFT, 0700) < 0 || chdir(TEMPLATE_DRAFT) < 0)
        return -1;

    int result = boot_and_save(&draft, plan);
    if (draft.monitor_pid > 0) {
        kill(draft.monitor_pid, SIGKILL);
        waitpid(draft.monitor_pid, NULL, 0);
    }

    AUTO_CLOSE int saved_fd = result < 0 ? -1 : open_directory(AT_FDCWD, SAVED_DIRECTORY);
    AUTO_CLOSE int state_fd = open_regular(saved_fd, SNAPSHOT_STATE_NAME, &draft.err);
    AUTO_CLOSE int memory_fd = open_regular(saved_fd, SNAPSHOT_MEMORY_NAME, &draft.err);
    if (state_fd < 0 || memory_fd < 0)
        return -1;
    huge_pages_gather(memory_fd, plan->memory_bytes);
    return template_publish(template, SAVED_DIRECTORY);
}

void template_build(struct template *template, const struct guest_plan *plan)
{
    AUTO_CLOSE int lock_fd = template_lock(template);
    sigset_t none;

    if (lock_fd < 0 || fork() != 0)
        return;
    close_other_fds((int[]){lock_fd, template->cache_fd}, 2);
    setsid();
    if (plan->settings.pod) {
        write_text_file(plan->settings.pod, "0");
        write_text_file("/proc/self/oom_score_adj", "0");
    }
    prctl(PR_SET_NAME, "thimble-builder");
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + BUILDER_NICENESS);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    int result = build(template, plan);
    remove_tree(template->cache_fd, TEMPLATE_DRAFT);
    if (result < 0)
        template_note_failure(template);
    _exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
