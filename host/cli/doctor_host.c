/* The checks of `thimble doctor` that need no guest. */
#include "base/default_kernel.h"
#include "host/cli/doctor.h"
#include "host/cli/host_file.h"
#include "host/common/own_paths.h"
#include "host/common/registry.h"
#include "host/common/spawn.h"
#include "host/image/image.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/kvm.h>
#include <linux/landlock.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define KVM_PATH            "/dev/kvm"
#define APPARMOR_SETUP_PATH "libexec/thimble/apparmor-setup"
#define CPU_FLAGS_BYTES     8192
/* Beside an errno in the exit status of try_namespaces(): the user namespace itself was made. */
#define STATUS_POWERLESS 0x80

/* Only x86 has the line. KVM without these extensions is one that cannot boot an ordinary Linux. */
static bool cpu_lacks_virtualization(void)
{
    char flags[CPU_FLAGS_BYTES];

    host_read_line("/proc/cpuinfo", "flags", flags, sizeof(flags));
    return flags[0] && !strstr(flags, " vmx") && !strstr(flags, " svm");
}

int check_kvm(struct doctor *doctor, struct finding *finding)
{
    (void)doctor;
    if (cpu_lacks_virtualization()) {
        FINDING_NOTE(finding,
                     "the CPU offers neither VT-x nor AMD-V, so no KVM here can boot Linux");
        return finding_cure(finding,
                            "turn virtualization on in the firmware; in a virtual machine, turn "
                            "nested virtualization on");
    }
    AUTO_CLOSE int fd = open(KVM_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        FINDING_NOTE(finding, "cannot open " KVM_PATH ": %m");
        return finding_cure(
            finding, errno == EACCES ? "run `sudo usermod -aG kvm $USER`, and log in again"
                                     : "load the kvm module; give a container --device " KVM_PATH);
    }
    if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION) {
        FINDING_NOTE(finding, KVM_PATH " is not a KVM device");
        return finding_cure(finding, "load the kvm module");
    }
    FINDING_NOTE(finding, KVM_PATH " opens");
    return 0;
}

int check_installation(struct doctor *doctor, struct finding *finding)
{
    static const char *const parts[] = {IMAGE_TOOL_PATH, IMAGE_INITRD_PATH,
                                        IMAGE_DEFAULT_ROOT_PATH};
    char path[PATH_MAX], kernel[PATH_MAX];
    bool whole = installed_path(MONITOR_PATH, path, &finding->found) == 0 &&
                 default_kernel_find(path, kernel, &finding->found) == 0;

    (void)doctor;
    for (size_t i = 0; whole && i < ARRAY_SIZE(parts); i++)
        whole = installed_path(parts[i], path, &finding->found) == 0;
    if (!whole)
        return finding_cure(finding, "install the package again; in a checkout, run `./dev build`");
    FINDING_NOTE(finding, "Thimble %s is complete", thimble_version());
    return 0;
}

int check_state(struct doctor *doctor, struct finding *finding)
{
    AUTO_CLOSE int fd = registry_open(true, &finding->found);
    char path[PATH_MAX];

    (void)doctor;
    if (fd < 0 || state_directory(path, &finding->found) < 0)
        return finding_cure(finding, "set THIMBLE_STATE_DIR to a directory of your own");
    FINDING_NOTE(finding, "%s", path);
    return 0;
}

/* In a child. Ubuntu lets anyone make a user namespace, and then denies every capability in it. */
static int try_namespaces(void)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return errno;
    return unshare(CLONE_NEWNS | CLONE_NEWNET) < 0 ? errno | STATUS_POWERLESS : 0;
}

static bool setting_is(const char *path, const char *value)
{
    char line[16];

    host_read_line(path, "", line, sizeof(line));
    return strcmp(line, value) == 0;
}

static int cure_namespaces(struct finding *finding, int cause, bool is_powerless)
{
    char script[PATH_MAX];
    struct error ignored;

    if (cause == ENOSPC)
        return finding_cure(finding,
                            "run `sudo sysctl user.max_%s_namespaces=65536`, and keep that setting "
                            "in /etc/sysctl.d",
                            is_powerless ? "{mnt,net}" : "user");
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        return finding_cure(finding, "run `sudo sysctl kernel.unprivileged_userns_clone=1`, and "
                                     "keep that setting in /etc/sysctl.d");
    if ((is_powerless || cause == EACCES) &&
        installed_path(APPARMOR_SETUP_PATH, script, &ignored) == 0)
        return finding_cure(finding,
                            "where AppArmor restricts them, as on Ubuntu, install Thimble's "
                            "profile: run `sudo '%s'`",
                            script);
    return finding_cure(finding, "run Thimble outside a chroot; give a container "
                                 "--security-opt seccomp=unconfined");
}

int check_namespaces(struct doctor *doctor, struct finding *finding)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0)
        _exit(try_namespaces());
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        FINDING_NOTE(finding, "cannot run a process to try them: %m");
        return finding_cure(finding, "raise this user's limit on processes");
    }
    if (status == 0) {
        FINDING_NOTE(finding, "the monitor can enter namespaces of its own");
        return 0;
    }

    /* A seccomp filter may answer by killing the child. */
    int cause = WIFEXITED(status) ? WEXITSTATUS(status) & ~STATUS_POWERLESS : EPERM;
    bool is_powerless = WEXITSTATUS(status) & STATUS_POWERLESS;
    doctor->lacks_namespaces = true;
    FINDING_NOTE(finding,
                 "%s (%s): an ordinary user's monitor shares the host's mounts, network and IPC, "
                 "and has no empty root; --jail strict and --net user fail",
                 is_powerless ? "a user namespace grants no rights" : "user namespaces are refused",
                 cause == ENOSPC ? "the limit is reached" : strerror(cause));
    return cure_namespaces(finding, cause, is_powerless);
}

int check_landlock(struct doctor *doctor, struct finding *finding)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    (void)doctor;
    if (version < 0) {
        FINDING_NOTE(finding, "no Landlock (%m): the jail is weaker, and --jail strict fails");
        return finding_cure(finding, "use Linux 5.13 or later, with landlock in its lsm= list");
    }
    FINDING_NOTE(finding, "version %ld", version);
    return 0;
}

int check_io_uring(struct doctor *doctor, struct finding *finding)
{
    struct io_uring_params parameters = {0};
    AUTO_CLOSE int fd = (int)syscall(SYS_io_uring_setup, 1, &parameters);

    (void)doctor;
    if (fd < 0) {
        FINDING_NOTE(finding, "no io_uring (%m): each disk serves one request at a time");
        return finding_cure(finding,
                            "see the sysctl kernel.io_uring_disabled, or a container's seccomp "
                            "profile");
    }
    FINDING_NOTE(finding, "available");
    return 0;
}

#define VERSION_BYTES 128

/* It is started as the keeper starts it, so that both find the same program. */
static int ask_version(const char *program, const char *prefix, char version[VERSION_BYTES],
                       struct error *err)
{
    AUTO_CLOSE int output_fd = memfd_create(program, MFD_CLOEXEC);
    pid_t pid = spawn_program(&(struct spawn){.argv = (const char *[]){program, "--version", NULL},
                                              .fds = (int[]){-1, output_fd, output_fd},
                                              .fd_count = 3},
                              err);

    if (pid < 0)
        return -1;
    (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    host_read_line(fd_path(output_fd).text, prefix, version, VERSION_BYTES);
    return 0;
}

int check_passt(struct doctor *doctor, struct finding *finding)
{
    char version[VERSION_BYTES];

    if (ask_version("passt", "passt ", version, &finding->found) < 0) {
        error_prefix(&finding->found, "--net user fails");
        return finding_cure(finding, "install your distribution's passt package");
    }
    if (doctor->lacks_namespaces) {
        FINDING_NOTE(finding, "--net user fails: passt needs a user namespace for its own sandbox");
        return finding_cure(finding, "allow namespaces, as above");
    }
    FINDING_NOTE(finding, "installed, for --net user%s%s", version[0] ? ": " : "", version);
    return 0;
}

int check_skopeo(struct doctor *doctor, struct finding *finding)
{
    char version[VERSION_BYTES];

    (void)doctor;
    if (ask_version("skopeo", "skopeo version ", version, &finding->found) < 0) {
        error_prefix(&finding->found, "--image cannot pull");
        return finding_cure(finding, "install your distribution's skopeo package");
    }
    FINDING_NOTE(finding, "installed, for --image%s%s", version[0] ? ": " : "", version);
    return 0;
}
