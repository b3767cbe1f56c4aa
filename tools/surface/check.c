/* The threads: which there are, and each one's privileges, filter and descriptors. */
#include "tools/surface/check.h"

#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "tools/surface/names.h"
#include "vmm/page_handler.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define PROC_PATH_BYTES 320
#define STOP_TIMEOUT_MS 30000
/* PF_IO_WORKER and PF_USER_WORKER: the kernel's own, which never run the monitor's code. */
#define KERNEL_WORKER_FLAGS 0x4010
#define FLAGS_FIELD         7 /* Of /proc/PID/stat, counted from the name. */

void check_note(struct check *check, const char *subject, const char *aspect, const char *verdict,
                const char *format, ...)
{
    char detail[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(detail, sizeof(detail), format, arguments);
    va_end(arguments);
    json_array_append_new(check->results,
                          json_pack("{so ss ss so}", "subject", text_of(subject), "aspect", aspect,
                                    "verdict", verdict, "detail", text_of(detail)));
}

/* In a buffer that the next call reuses; "" if the thread is gone. */
static char *read_task_file(pid_t pid, pid_t thread, const char *name)
{
    static char text[64 * KIB];
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", pid, thread, name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    text[length < 0 ? 0 : length] = '\0';
    return text;
}

const char *check_status(pid_t pid, pid_t thread, const char *key)
{
    char label[32];
    int length = snprintf(label, sizeof(label), "\n%s:\t", key);
    char *line = strstr(read_task_file(pid, thread, "status"), label);

    if (!line)
        return "";
    line[length + strcspn(line + length, "\n")] = '\0';
    return line + length;
}

/* By the kernel's flags, as a thread can give itself any name. */
static bool is_kernel_worker(pid_t pid, pid_t thread)
{
    char *field = strrchr(read_task_file(pid, thread, "stat"), ')');

    for (int i = 0; field && i < FLAGS_FIELD; i++)
        field = strchr(field + 1, ' ');
    return !field || strtoul(field, NULL, 10) & KERNEL_WORKER_FLAGS;
}

/* Returns [{"name", "id"}...], or NULL with errno set. */
static json_t *list_threads(pid_t pid)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *listing = opendir(path);
    if (!listing)
        return NULL;

    json_t *threads = json_array();
    for (const char *entry; (entry = next_entry(listing));) {
        pid_t id = (pid_t)strtol(entry, NULL, 10);

        if (is_kernel_worker(pid, id))
            continue;

        char *name = read_task_file(pid, id, "comm");
        name[strlen(name) - (name[0] != '\0')] = '\0';
        json_array_append_new(
            threads, json_pack("{so si}", "name", text_of(id == pid ? "control" : name), "id", id));
    }
    closedir(listing);
    return threads;
}

/* Returns [{"link", "number", "kind"}...], or NULL with errno set. */
static json_t *list_descriptors(pid_t pid, pid_t thread)
{
    char path[PROC_PATH_BYTES];
    int length = snprintf(path, sizeof(path), "/proc/%d/task/%d/fd/", pid, thread);
    DIR *listing = opendir(path);

    if (!listing)
        return NULL;

    json_t *held = json_array();
    for (const char *entry; held && (entry = next_entry(listing));) {
        snprintf(path + length, sizeof(path) - (size_t)length, "%s", entry);

        const char *kind = descriptor_kind(path);
        if (kind) {
            json_array_append_new(held, json_pack("{ss si ss}", "link", path, "number",
                                                  (int)strtol(entry, NULL, 10), "kind", kind));
        } else if (errno != ENOENT) {
            json_decref(held);
            held = NULL;
        }
    }
    closedir(listing);
    return held;
}

void check_settle_config(struct config *config, pid_t pid)
{
    AUTO_JSON *threads = list_threads(pid);

    for_each_item (thread, threads) {
        if (!config->start_now && strcmp(text_at(thread, "name"), PAGE_HANDLER_THREAD) == 0)
            config->restore.has_handler = true;
        for (unsigned i = 0; i < config->drive_count; i++) {
            struct block_config *disk = &config->drives[i].block;
            char name[THREAD_NAME_BYTES];

            snprintf(name, sizeof(name), "block%u", i);
            if (disk->engine != BLOCK_ENGINE_AUTO || strcmp(text_at(thread, "name"), name) != 0)
                continue;

            AUTO_JSON *held = list_descriptors(pid, (pid_t)number_at(thread, "id"));
            disk->engine = held ? BLOCK_ENGINE_SYNC : BLOCK_ENGINE_AUTO;
            for_each_item (descriptor, held)
                if (strcmp(text_at(descriptor, "kind"), "io_uring") == 0)
                    disk->engine = BLOCK_ENGINE_URING;
        }
    }
}

static void check_privileges(struct check *check, const char *name, pid_t thread)
{
    static const char *const wanted[][2] = {
        {"Seccomp", "2"},
        {"NoNewPrivs", "1"},
        {"CapPrm", "0000000000000000"},
        {"CapEff", "0000000000000000"},
    };
    size_t before = json_array_size(check->results);

    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
        const char *actual = check_status(check->pid, thread, wanted[i][0]);

        if (strcmp(actual, wanted[i][1]) != 0)
            check_note(check, name, "privileges", VERDICT_DIFFERS, "%s is %s", wanted[i][0],
                       actual);
    }
    if (json_array_size(check->results) == before)
        check_note(check, name, "privileges", VERDICT_AGREES, "filtered, with no capabilities");
}

/* Returns the signal that the thread was about to take, or 0; or -1 with errno set. */
static int stop_thread(pid_t thread)
{
    uint64_t deadline_ns = deadline_after(STOP_TIMEOUT_MS);
    int status;
    pid_t result;

    if (ptrace(PTRACE_SEIZE, thread, 0, 0) < 0 || ptrace(PTRACE_INTERRUPT, thread, 0, 0) < 0)
        return -1;
    while ((result = waitpid(thread, &status, __WALL | WNOHANG)) == 0 &&
           !deadline_passed(deadline_ns))
        usleep(200);
    errno = result == 0 ? ETIMEDOUT : ESRCH;
    if (result <= 0 || !WIFSTOPPED(status))
        return -1;
    return status >> 16 == PTRACE_EVENT_STOP ? 0 : WSTOPSIG(status);
}

/* Returns 0, ENOENT or another errno. Filters stack, and a container's only narrows ours. */
static int find_filter(pid_t thread, const struct sock_fprog *wanted)
{
    static struct sock_filter steps[BPF_MAXINSNS];
    int signal_number = stop_thread(thread);
    long count = 0;

    if (signal_number < 0)
        return errno;
    for (long place = 0; count >= 0; place++) {
        count = ptrace(PTRACE_SECCOMP_GET_FILTER, thread, place, steps);
        if (count == wanted->len && memcmp(steps, wanted->filter, count * sizeof(*steps)) == 0)
            break;
    }

    int cause = count < 0 ? errno : 0;
    ptrace(PTRACE_DETACH, thread, 0, (long)signal_number);
    return cause;
}

static void check_filter(struct check *check, const char *name, pid_t thread, enum jail_role role)
{
    const struct sock_fprog *wanted =
        &vmm_jail.filters[role][check->model->config->api_socket != NULL];
    bool filtered = strcmp(check_status(check->pid, thread, "Seccomp"), "2") == 0;

    /* No thread is stopped in vain. */
    errno = !filtered ? ENOENT : geteuid() != 0 ? EACCES : find_filter(thread, wanted);
    if (errno == 0)
        check_note(check, name, "filter", VERDICT_AGREES, "the same %u instructions", wanted->len);
    else if (errno == ENOENT)
        check_note(check, name, "filter", VERDICT_DIFFERS, "it is not the one in the report");
    else
        check_note(check, name, "filter", VERDICT_UNCHECKED,
                   "cannot read it: %m; that takes root, outside any container");
}

static bool is_other_file(const char *link, const char *path)
{
    struct stat held, named;

    /* Such a path meant one of the monitor's own descriptors. */
    if (strncmp(path, "/proc/", strlen("/proc/")) == 0 ||
        strncmp(path, "/dev/fd/", strlen("/dev/fd/")) == 0)
        return false;
    return stat(link, &held) == 0 && stat(path, &named) == 0 &&
           (held.st_dev != named.st_dev || held.st_ino != named.st_ino);
}

/* In this order, so that no descriptor takes a place that another needs. */
enum match {
    BY_NUMBER,
    BY_KIND,
    AS_STREAM, /* A stream is whatever the user gave for one, which may be a file or a socket. */
    MATCHES
};

static bool fits(const json_t *record, const json_t *descriptor, enum match match)
{
    const char *kind = text_at(descriptor, "kind"), *link = text_at(descriptor, "link");
    bool numbered = json_object_get(record, "number");
    struct stat info;

    if (number_at(record, "most") == 0 || numbered != (match == BY_NUMBER) ||
        (numbered && number_at(record, "number") != number_at(descriptor, "number")))
        return false;
    if (match != BY_KIND && (strcmp(kind, "file") == 0 || strcmp(kind, "socket") == 0))
        kind = "stream";
    if (json_is_true(json_object_get(record, "read_only")) && lstat(link, &info) == 0 &&
        info.st_mode & S_IWUSR)
        return false;
    return strcmp(kind, text_at(record, "kind")) == 0 &&
           !is_other_file(link, text_at(record, "path"));
}

static bool account_for(json_t *allowed, const json_t *descriptor)
{
    for (enum match match = 0; match < MATCHES; match++) {
        for_each_item (record, allowed) {
            if (fits(record, descriptor, match)) {
                json_object_set_new(record, "most", json_integer(number_at(record, "most") - 1));
                return true;
            }
        }
    }
    return false;
}

static void check_descriptors(struct check *check, const char *name, pid_t thread)
{
    const json_t *expected = json_object_get(json_object_get(check->report, "threads"), name);
    AUTO_JSON *allowed = json_deep_copy(json_object_get(expected, "descriptors"));
    AUTO_JSON *held = list_descriptors(check->pid, thread);
    size_t before = json_array_size(check->results);

    if (!held)
        check_note(check, name, "descriptors", VERDICT_UNCHECKED,
                   "cannot list them; run this as root");
    for_each_item (descriptor, held) {
        char target[PATH_MAX] = "";

        if (!account_for(allowed, descriptor) &&
            readlink(text_at(descriptor, "link"), target, sizeof(target) - 1) > 0)
            check_note(check, name, "descriptors", VERDICT_DIFFERS,
                       "%d is not in the report: %.1000s", (int)number_at(descriptor, "number"),
                       target);
    }
    if (json_array_size(check->results) == before)
        check_note(check, name, "descriptors", VERDICT_AGREES, "%zu, all in the report",
                   json_array_size(held));
}

/* Takes the thread of that name out of `running`. */
static void check_thread(struct check *check, json_t *running, const char *name,
                         enum jail_role role)
{
    for_each_item (thread, running) {
        pid_t id = (pid_t)number_at(thread, "id");

        if (strcmp(text_at(thread, "name"), name) != 0)
            continue;
        check_privileges(check, name, id);
        check_filter(check, name, id, role);
        check_descriptors(check, name, id);
        if (role == JAIL_BLOCK_URING)
            check_note(check, name, "io_uring", VERDICT_UNCHECKED,
                       "the kernel does not show a ring's restrictions");
        json_array_remove(running, thread_index);
        return;
    }
    check_note(check, name, "thread", VERDICT_DIFFERS, "the process has no such thread");
}

json_t *check_process(pid_t pid, const struct model *model, const json_t *report, struct error *err)
{
    AUTO_JSON *running = list_threads(pid);
    struct thread_plan plan;

    if (!running) {
        error_config(err, "cannot look at process %d: %m; give the ID of a running monitor", pid);
        return NULL;
    }

    struct check check = {pid, model, report, json_array()};
    check_thread(&check, running, "control", JAIL_CONTROL);
    for (unsigned i = 0; i < thread_count(model->machine); i++) {
        thread_plan(&plan, model->machine, i);
        check_thread(&check, running, plan.name, plan.role);
    }
    if (model->config->restore.has_handler)
        check_thread(&check, running, PAGE_HANDLER_THREAD, PAGE_HANDLER_ROLE);
    for_each_item (thread, running)
        check_note(&check, text_at(thread, "name"), "thread", VERDICT_DIFFERS,
                   "the report has no such thread");
    check_jail(&check);
    return check.results;
}
