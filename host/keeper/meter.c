#include "host/keeper/meter.h"

#include "host/common/file_helpers.h"
#include "host/common/values.h"
#include "host/keeper/json.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

/* Empty if the file cannot be read. */
struct proc_text {
    char text[512];
};

/* None of the files that are read here makes the kernel wait for the process or walk its memory. */
static struct proc_text read_proc(pid_t pid, const char *thread, const char *name)
{
    struct proc_text file = {""};
    char path[PATH_MAX];

    if (thread)
        snprintf(path, sizeof(path), "/proc/%d/task/%s/%s", pid, thread, name);
    else
        snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return read(fd, file.text, sizeof(file.text) - 1) > 0 ? file : (struct proc_text){""};
}

static uint64_t number_after(const struct proc_text *file, const char *label)
{
    const char *found = strstr(file->text, label);

    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

/* What went to or from the host's storage. A ring's requests are in no other account. */
static struct traffic stored(const struct proc_text *io)
{
    return (struct traffic){number_after(io, "\nread_bytes: "),
                            number_after(io, "\nwrite_bytes: ")};
}

/* What went through read() and write(). */
static struct traffic streamed(const struct proc_text *io)
{
    return (struct traffic){number_after(io, "rchar: "), number_after(io, "wchar: ")};
}

/*
 * A ring's workers come and go, and only the process's total remembers them. So the disks get what
 * the other threads leave of that, such as the control thread when it writes a snapshot.
 */
static void read_thread(pid_t pid, const char *thread, struct traffic now[METER_DEVICES])
{
    struct proc_text name = read_proc(pid, thread, "comm"), io = read_proc(pid, thread, "io");
    struct traffic *disk = &now[METER_DISK], other = stored(&io);

    if (skip_prefix(name.text, "block") || skip_prefix(name.text, "iou-"))
        return;
    disk->in_bytes -= min_u64(other.in_bytes, disk->in_bytes);
    disk->out_bytes -= min_u64(other.out_bytes, disk->out_bytes);
    if (skip_prefix(name.text, "net"))
        now[METER_NET] = streamed(&io);
    if (skip_prefix(name.text, "vsock"))
        now[METER_VSOCK] = streamed(&io);
}

static struct traffic total_of(const struct meter *meter, enum meter_device device)
{
    return (struct traffic){meter->earlier[device].in_bytes + meter->current[device].in_bytes,
                            meter->earlier[device].out_bytes + meter->current[device].out_bytes};
}

void meter_read(struct meter *meter, pid_t monitor_pid)
{
    char path[sizeof("/proc/-2147483648/task")];

    if (!monitor_pid)
        return;
    for (enum meter_device i = 0; monitor_pid != meter->monitor_pid && i < METER_DEVICES; i++) {
        meter->earlier[i] = total_of(meter, i);
        meter->current[i] = (struct traffic){0};
    }
    meter->monitor_pid = monitor_pid;

    struct proc_text io = read_proc(monitor_pid, NULL, "io");
    struct traffic now[METER_DEVICES] = {[METER_DISK] = stored(&io)};
    snprintf(path, sizeof(path), "/proc/%d/task", monitor_pid);
    DIR *threads = io.text[0] ? opendir(path) : NULL;
    meter->is_blind = !threads;
    if (!threads)
        return;
    for (const char *thread; (thread = next_entry(threads));)
        read_thread(monitor_pid, thread, now);
    closedir(threads);

    /* The files are not read in one instant, and a total must never fall. */
    for (enum meter_device i = 0; i < METER_DEVICES; i++) {
        meter->current[i].in_bytes = max_u64(meter->current[i].in_bytes, now[i].in_bytes);
        meter->current[i].out_bytes = max_u64(meter->current[i].out_bytes, now[i].out_bytes);
    }
}

struct process_usage {
    uint64_t cpu_ns, resident_bytes, shared_bytes;
};

uint64_t meter_cpu_ns(pid_t pid)
{
    struct timespec time;
    clockid_t clock;

    if (!pid || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
        return 0;
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

uint64_t meter_resident_bytes(pid_t pid)
{
    struct proc_text pages = read_proc(pid, NULL, "statm");

    return strtoull(strchrnul(pages.text, ' '), NULL, 10) * (uint64_t)getpagesize();
}

static void add_process(struct process_usage *usage, pid_t pid)
{
    struct proc_text pages = read_proc(pid, NULL, "statm");
    char *field = strchrnul(pages.text, ' ');

    usage->resident_bytes += strtoull(field, &field, 10) * (uint64_t)getpagesize();
    usage->shared_bytes += strtoull(field, NULL, 10) * (uint64_t)getpagesize();
    usage->cpu_ns += meter_cpu_ns(pid);
}

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_usec * NS_PER_US;
}

static json_t *count_of(const struct meter *meter, uint64_t bytes)
{
    return meter->is_blind ? json_null() : json_integer((json_int_t)bytes);
}

json_t *meter_describe(const struct meter *meter, const struct reactor *reactor)
{
    static const char *const keys[METER_DEVICES][2] = {
        [METER_DISK] = {"disk_read_bytes", "disk_written_bytes"},
        [METER_NET] = {"net_received_bytes", "net_sent_bytes"},
        [METER_VSOCK] = {"vsock_received_bytes", "vsock_sent_bytes"},
    };
    struct rusage ended = {0};

    getrusage(RUSAGE_CHILDREN, &ended);

    struct process_usage usage = {nanoseconds(ended.ru_utime) + nanoseconds(ended.ru_stime)};
    add_process(&usage, getpid());
    for (const struct child *child = reactor->children; child; child = child->next)
        add_process(&usage, child->pid);

    json_t *members = json_pack("{sI sI sI}", "cpu_time_ms", (json_int_t)(usage.cpu_ns / NS_PER_MS),
                                "host_memory_bytes", (json_int_t)usage.resident_bytes,
                                "shared_memory_bytes", (json_int_t)usage.shared_bytes);
    for (enum meter_device i = 0; i < METER_DEVICES; i++) {
        json_object_set_new(members, keys[i][0], count_of(meter, total_of(meter, i).in_bytes));
        json_object_set_new(members, keys[i][1], count_of(meter, total_of(meter, i).out_bytes));
    }
    return members;
}

static json_t *describe_process(pid_t pid)
{
    struct proc_text name = read_proc(pid, NULL, "comm");

    *strchrnul(name.text, '\n') = '\0';
    return json_pack("{si so}", "pid", pid, "program", json_text(name.text));
}

json_t *meter_list_processes(const struct reactor *reactor)
{
    json_t *processes = json_pack("[o]", describe_process(getpid()));

    /* The newest child comes first. */
    for (const struct child *child = reactor->children; child; child = child->next)
        json_array_insert_new(processes, 1, describe_process(child->pid));
    return processes;
}
