/* `thimble doctor`: whether this host can run guests, and how to mend what it lacks. */
#include "base/default_kernel.h"
#include "client/cli/flags.h"
#include "client/common/paths.h"
#include "client/common/registry.h"
#include "client/image/image.h"
#include "client/image/search.h"

#include <fcntl.h>
#include <jansson.h>
#include <linux/io_uring.h>
#include <linux/kvm.h>
#include <linux/landlock.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define KVM_PATH      "/dev/kvm"
#define TRIAL_TIMEOUT "2m"

enum verdict {
    VERDICT_OK,
    VERDICT_WARNING, /* Guests run, with a feature or a defence less. */
    VERDICT_FAILED,
    VERDICT_SKIPPED,
};

static const char *const verdict_names[] = {"ok", "warning", "failed", "skipped"};

/* Each check leaves what it found in `found`. One that returns -1 also gives a cure. */
struct finding {
    struct error found;
    const char *cure;
};

static int lacking(struct finding *finding, const char *cure)
{
    finding->cure = cure;
    return -1;
}

#define NOTE(finding, ...) error_set(&(finding)->found, ERROR_HOST, __VA_ARGS__)

/* Only x86 has the line. KVM without these extensions is one that cannot boot an ordinary Linux. */
static bool cpu_lacks_virtualization(void)
{
    FILE *cpuinfo = fopen("/proc/cpuinfo", "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    bool is_lacking = false;

    while (cpuinfo && getline(&line, &capacity, cpuinfo) > 0) {
        if (strncmp(line, "flags", strlen("flags")) == 0) {
            is_lacking = !strstr(line, " vmx") && !strstr(line, " svm");
            break;
        }
    }
    if (cpuinfo)
        fclose(cpuinfo);
    return is_lacking;
}

static int check_kvm(struct finding *finding)
{
    if (cpu_lacks_virtualization()) {
        NOTE(finding, "the CPU offers neither VT-x nor AMD-V, so no KVM here can boot Linux");
        return lacking(finding,
                       "turn virtualization on in the firmware; in a virtual machine, turn "
                       "nested virtualization on");
    }
    AUTO_CLOSE int fd = open(KVM_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        NOTE(finding, "cannot open " KVM_PATH ": %m");
        return lacking(finding, errno == EACCES
                                    ? "run `sudo usermod -aG kvm $USER`, and log in again"
                                    : "load the kvm module; give a container --device " KVM_PATH);
    }
    if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION) {
        NOTE(finding, KVM_PATH " is not a KVM device");
        return lacking(finding, "load the kvm module");
    }
    NOTE(finding, KVM_PATH " opens");
    return 0;
}

static int check_installation(struct finding *finding)
{
    static const char *const parts[] = {IMAGE_TOOL_PATH, IMAGE_INITRD_PATH,
                                        IMAGE_DEFAULT_ROOT_PATH};
    char path[PATH_MAX], kernel[PATH_MAX];
    bool whole = installed_path(MONITOR_PATH, path, &finding->found) == 0 &&
                 default_kernel_find(path, kernel, &finding->found) == 0;

    for (size_t i = 0; whole && i < ARRAY_SIZE(parts); i++)
        whole = installed_path(parts[i], path, &finding->found) == 0;
    if (!whole)
        return lacking(finding, "install the package again; in a checkout, run `./dev build`");
    NOTE(finding, "Thimble %s is complete", thimble_version());
    return 0;
}

static int check_state(struct finding *finding)
{
    AUTO_CLOSE int fd = registry_open(true, &finding->found);
    char path[PATH_MAX];

    if (fd < 0 || state_directory(path, &finding->found) < 0)
        return lacking(finding, "set THIMBLE_STATE_DIR to a directory of your own");
    NOTE(finding, "%s", path);
    return 0;
}

static int check_namespaces(struct finding *finding)
{
    int status = 0;
    pid_t child = fork();

    /* Some hosts allow the first and then give no capabilities in it. */
    if (child == 0)
        _exit(unshare(CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS | CLONE_NEWNET) < 0 ? errno : 0);
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0) {
        NOTE(finding, "the monitor can enter namespaces of its own");
        return 0;
    }
    errno = status != 0 ? WEXITSTATUS(status) : errno;
    NOTE(finding, "no user namespace (%m): the jail is weaker, and --jail strict fails");
    return lacking(finding, "allow them: see the sysctls user.max_user_namespaces, "
                            "kernel.unprivileged_userns_clone and "
                            "kernel.apparmor_restrict_unprivileged_userns");
}

static int check_landlock(struct finding *finding)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 0) {
        NOTE(finding, "no Landlock (%m): the jail is weaker, and --jail strict fails");
        return lacking(finding, "use Linux 5.13 or later, with landlock in its lsm= list");
    }
    NOTE(finding, "version %ld", version);
    return 0;
}

static int check_io_uring(struct finding *finding)
{
    struct io_uring_params parameters = {0};
    AUTO_CLOSE int fd = (int)syscall(SYS_io_uring_setup, 1, &parameters);

    if (fd < 0) {
        NOTE(finding, "no io_uring (%m): each disk serves one request at a time");
        return lacking(finding, "see the sysctl kernel.io_uring_disabled, or a container's seccomp "
                                "profile");
    }
    NOTE(finding, "available");
    return 0;
}

static int check_program(struct finding *finding, const char *name, const char *feature,
                         const char *cure)
{
    char path[PATH_MAX];

    if (!search_program(name, path)) {
        NOTE(finding, "missing, and needed for %s", feature);
        return lacking(finding, cure);
    }
    NOTE(finding, "%s", path);
    return 0;
}

static int check_sqfstar(struct finding *finding)
{
    return check_program(finding, "sqfstar", "importing images", "install squashfs-tools");
}

static int check_mke2fs(struct finding *finding)
{
    return check_program(finding, "mke2fs", "--scratch and --workspace", "install e2fsprogs");
}

static int check_passt(struct finding *finding)
{
    return check_program(finding, "passt", "--net user", "install passt");
}

static int run_trial(struct thimble_status *status, struct thimble_error *error)
{
    thimble_config *config = thimble_config_new(error);
    thimble_command *command =
        config ? thimble_command_new((const char *[]){"true", NULL}, error) : NULL;
    thimble_guest *guest =
        command && thimble_config_set(config, "timeout", TRIAL_TIMEOUT, error) == 0
            ? thimble_start(config, 0, error)
            : NULL;
    thimble_process *process = guest ? thimble_exec(guest, command, error) : NULL;
    int result = process ? thimble_process_relay(process, -1, -1, -1, -1, status, error) : -1;

    thimble_process_close(process);
    thimble_close(guest);
    thimble_command_free(command);
    thimble_config_free(config);
    return result;
}

static int check_guest(struct finding *finding)
{
    struct thimble_status status;
    struct thimble_error error;

    if (run_trial(&status, &error) < 0) {
        NOTE(finding, "%s", error.message);
    } else if (status.code != 0) {
        NOTE(finding, "`true` ended with %d: %s", status.code, status.message);
    } else {
        NOTE(finding, "a guest booted and ran a command");
        return 0;
    }
    return lacking(finding, "mend that, and try `thimble run -- true`");
}

static const struct check {
    const char *name;
    int (*run)(struct finding *finding);
    bool is_required;
    bool needs_the_others;
} checks[] = {
    {"kvm", check_kvm, true},     {"installation", check_installation, true},
    {"state", check_state, true}, {"namespaces", check_namespaces},
    {"landlock", check_landlock}, {"io_uring", check_io_uring},
    {"sqfstar", check_sqfstar},   {"mke2fs", check_mke2fs},
    {"passt", check_passt},       {"guest", check_guest, true, true},
};

static enum verdict judge(const struct check *check, bool is_well, struct finding *finding)
{
    if (check->needs_the_others && !is_well) {
        NOTE(finding, "not tried, because of the failures above");
        return VERDICT_SKIPPED;
    }
    if (check->run(finding) == 0)
        return VERDICT_OK;
    return check->is_required ? VERDICT_FAILED : VERDICT_WARNING;
}

/* Prints the finding or, if there is a list, adds it to that. */
static void present(const char *name, enum verdict verdict, const struct finding *finding,
                    json_t *list)
{
    char found[ERROR_MESSAGE_BYTES];

    text_sanitize(found, sizeof(found), finding->found.message, strlen(finding->found.message));
    if (list) {
        json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:s?}", "name", name, "status",
                                              verdict_names[verdict], "detail", found, "cure",
                                              finding->cure));
        return;
    }
    printf("%-8s %-13s %s\n", verdict_names[verdict], name, found);
    if (finding->cure)
        printf("%-8s %-13s to mend it: %s\n", "", "", finding->cure);
}

int command_doctor(int argc, char **argv)
{
    static const struct flag flags[] = {{"json", NULL, "print a JSON object"}, {0}};
    static const struct syntax syntax = {
        "", "Check this host, and say how to mend it. Exit with 1 if it cannot run guests.", flags};
    AUTO_INVOCATION struct invocation invocation;
    bool is_well = true;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    json_t *list = invocation_flag(&invocation, "json") ? json_array() : NULL;
    for (const struct check *check = checks; check < checks + ARRAY_SIZE(checks); check++) {
        struct finding finding = {0};
        enum verdict verdict = judge(check, is_well, &finding);

        is_well &= verdict != VERDICT_FAILED;
        present(check->name, verdict, &finding, list);
    }
    if (list) {
        json_auto_t *summary = json_pack("{s:b, s:o}", "ok", is_well, "checks", list);

        json_dumpf(summary, stdout, 0);
        putchar('\n');
    }
    return is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
