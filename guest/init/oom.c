#include "guest/init/oom.h"

#include "guest/init/init_loop.h"
#include "guest/init/system.h"

#include <stdio.h>
#include <string.h>

/* /dev/kmsg refuses a read that cannot hold the whole record, which older kernels make this long.
 */
#define RECORD_BYTES     8192
#define RECORDS_PER_TURN 4096
/* An error of the kernel's own; what programs write to the log has another facility. */
#define KERNEL_ERROR "3,"
#define KILL_TEXT    ";Out of memory: Killed process "
/* This counts only for a command with a limit. Other cgroups are the guest's own business. */
#define LIMIT_TEXT ";Memory cgroup out of memory: Killed process "

static struct oom_account *accounts;

static struct {
    char names[PROTOCOL_VICTIMS_MAX][OOM_NAME_BYTES];
    unsigned count;
} others;

static bool is_first_process(pid_t pid)
{
    for (const struct oom_account *account = accounts; account; account = account->next) {
        if (account->pid == pid)
            return true;
    }
    return false;
}

/* A victim that its parent has reaped already could have been any attached command's. */
static bool may_own_unknown(const struct oom_account *account, bool at_limit)
{
    return at_limit ? cgroup_has_victim(account->cgroup_number) : !account->on_victim;
}

static void note_victim(pid_t pid, const char *name, bool at_limit)
{
    uint64_t cgroup_number = 0;
    bool is_first = is_first_process(pid);
    bool is_unknown = !is_first && !cgroup_find(pid, &cgroup_number);
    bool is_claimed = false;

    for (struct oom_account *account = accounts; account; account = account->next) {
        bool is_own =
            account->pid == pid || (cgroup_number && account->cgroup_number == cgroup_number);

        if ((at_limit && !account->is_limited) ||
            !(is_unknown ? may_own_unknown(account, at_limit) : is_own))
            continue;
        if (!account->victim[0]) {
            (void)snprintf(account->victim, sizeof(account->victim), "%s", name);
            account->was_at_limit = at_limit;
        }
        if (account->on_victim)
            account->on_victim(account, name);
        is_claimed = true;
    }
    if (!is_claimed && !at_limit && others.count < ARRAY_SIZE(others.names))
        (void)snprintf(others.names[others.count++], OOM_NAME_BYTES, "%s", name);
}

/* "3,SEQUENCE,TIME,FLAGS;Out of memory: Killed process PID (NAME) total-vm:…" */
static void take_record(char *record)
{
    char *text = strchr(record, ';');

    if (strncmp(record, KERNEL_ERROR, strlen(KERNEL_ERROR)) != 0 || !text)
        return;

    bool at_limit = strncmp(text, LIMIT_TEXT, strlen(LIMIT_TEXT)) == 0;
    if (!at_limit && strncmp(text, KILL_TEXT, strlen(KILL_TEXT)) != 0)
        return;

    pid_t pid = (pid_t)strtol(text + strlen(at_limit ? LIMIT_TEXT : KILL_TEXT), &text, 10);
    char *name = strchr(text, '('), *name_end = strrchr(text, ')');
    if (name && name_end && name < name_end) {
        *name_end = '\0';
        note_victim(pid, name[1] ? name + 1 : "?", at_limit);
    }
}

/* Returns false if the log cannot be read. EPIPE says that records were overwritten unread. */
static bool read_log(void)
{
    static char record[RECORD_BYTES];

    for (unsigned i = 0; i < RECORDS_PER_TURN; i++) {
        ssize_t length = read(system_fd(SYSTEM_LOG), record, sizeof(record) - 1);

        if (length < 0 && errno == EPIPE)
            continue;
        if (length <= 0)
            return length < 0 && errno == EAGAIN;
        record[length] = '\0';
        take_record(record);
    }
    return true;
}

static void run_reader(struct task *task)
{
    task->is_finished = !read_log();
    task_watch(task, 0, system_fd(SYSTEM_LOG), POLLIN);
}

void oom_watch(void)
{
    if (lseek(system_fd(SYSTEM_LOG), 0, SEEK_END) >= 0)
        task_create(sizeof(struct task), run_reader);
}

void oom_open_account(struct oom_account *account, pid_t pid, const struct cgroup *cgroup)
{
    account->pid = pid;
    account->cgroup_number = cgroup->number;
    account->is_limited = cgroup->is_limited;
    account->next = accounts;
    accounts = account;
}

/* The kernel writes its record before the victim can exit. */
void oom_close_account(struct oom_account *account)
{
    struct oom_account **link = &accounts;

    read_log();
    while (*link != account)
        link = &(*link)->next;
    *link = account->next;
}

void oom_take_others(struct wire_buffer *frames, const char *key)
{
    for (unsigned i = 0; i < others.count; i++)
        wire_add_text(frames, key, others.names[i]);
    others.count = 0;
}
