#include "guest/init/thrashing.h"

#include "guest/init/init_loop.h"
#include "guest/init/system.h"

#include <fcntl.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>

/* A trigger starts a kernel thread, which a short-lived guest can do without. */
#define ARMING_DELAY_S 1
/* Wakes init once a second while programs wait for memory for a tenth of the time or more. */
#define TRIGGER "some 100000 1000000"
/* After so long without that, a spell of pressure is over. */
#define SPELL_GAP_NS (3 * NS_PER_S)

/*
 * A spell is thrashing once it has lasted so long, with the page cache at most this part of memory,
 * and page faults have brought the cache's size back in so many times. Reading large files causes
 * pressure too; but it leaves the cache large, or takes no faults, or reads no page twice.
 */
#define SPELL_MIN_NS   (3 * NS_PER_S)
#define CACHE_PART_MAX 5
#define TURNOVERS_MIN  8
/* What the kernel reads around a page fault. */
#define FAULT_BYTES (128 * KIB)

#define VMSTAT_BYTES 8192

struct pressure_sample {
    uint64_t time_ns;
    uint64_t cache_bytes;
    uint64_t reread_bytes;  /* Since the boot: read again after it was dropped. */
    uint64_t faulted_bytes; /* Since the boot: read because a program touched it. */
};

struct guard {
    struct task task;
    int fd; /* A timer, and then the trigger. */
    struct pressure_sample first;
    uint64_t last_ns; /* 0 outside a spell. */
};

/* `label` is a line's start, with the newline before it. */
static uint64_t counter(const char *vmstat, const char *label)
{
    const char *line = strstr(vmstat, label);

    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

static int take_sample(struct pressure_sample *sample)
{
    static char vmstat[VMSTAT_BYTES];
    uint64_t page_bytes = (uint64_t)getpagesize();

    if (system_read(system_fd(SYSTEM_PROC), "vmstat", vmstat, sizeof(vmstat)) < 0)
        return -1;
    *sample = (struct pressure_sample){
        .time_ns = monotonic_ns(),
        .cache_bytes = page_bytes * (counter(vmstat, "\nnr_active_file ") +
                                     counter(vmstat, "\nnr_inactive_file ")),
        .reread_bytes = page_bytes * counter(vmstat, "\nworkingset_refault_file "),
        .faulted_bytes = FAULT_BYTES * counter(vmstat, "\npgmajfault "),
    };
    return 0;
}

/* Free memory counts too, since the cache can grow into it. */
static bool is_cache_squeezed(const struct pressure_sample *now)
{
    struct sysinfo memory;

    return sysinfo(&memory) == 0 &&
           now->cache_bytes + (uint64_t)memory.freeram * memory.mem_unit <=
               (uint64_t)memory.totalram * memory.mem_unit / CACHE_PART_MAX;
}

static bool is_thrashing(const struct pressure_sample *first, const struct pressure_sample *now)
{
    uint64_t refaulted_bytes =
        min_u64(now->reread_bytes - first->reread_bytes, now->faulted_bytes - first->faulted_bytes);

    return now->time_ns - first->time_ns >= SPELL_MIN_NS &&
           refaulted_bytes > TURNOVERS_MIN * now->cache_bytes;
}

static void run_armed(struct task *task)
{
    struct guard *guard = CONTAINER_OF(task, struct guard, task);
    struct pressure_sample now;

    if (take_sample(&now) < 0 || !is_cache_squeezed(&now)) {
        guard->last_ns = 0;
        return;
    }
    if (guard->last_ns == 0 || now.time_ns - guard->last_ns > SPELL_GAP_NS)
        guard->first = now;
    guard->last_ns = now.time_ns;
    if (is_thrashing(&guard->first, &now)) {
        /* The kernel picks the victim and logs it, as when it runs out by itself. */
        system_write(system_fd(SYSTEM_PROC), "sysrq-trigger", "f");
        guard->last_ns = 0;
    }
}

static void run_unarmed(struct task *task)
{
    struct guard *guard = CONTAINER_OF(task, struct guard, task);

    if (!task_is_ready(task, 0)) {
        task_watch(task, 0, guard->fd, POLLIN);
        return;
    }
    close_fd(&guard->fd);
    guard->fd = openat(system_fd(SYSTEM_PROC), "pressure/memory", O_RDWR | O_CLOEXEC);
    if (guard->fd < 0 || write(guard->fd, TRIGGER, sizeof(TRIGGER)) < 0) {
        close_fd(&guard->fd);
        task->is_finished = true;
        return;
    }
    task->run = run_armed;
    task_watch(task, 0, guard->fd, POLLPRI);
}

void thrashing_watch(void)
{
    struct itimerspec delay = {.it_value.tv_sec = ARMING_DELAY_S};
    AUTO_CLOSE int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);

    if (fd < 0 || timerfd_settime(fd, 0, &delay, NULL) < 0)
        return;

    struct guard *guard = task_create(sizeof(*guard), run_unarmed);
    if (guard)
        guard->fd = take_fd(&fd);
}
