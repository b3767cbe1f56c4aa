#include "guest/init/thrashing.h"

#include "guest/init/init_loop.h"
#include "guest/init/pressure_spell.h"
#include "guest/init/system.h"

#include <fcntl.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>

/* A trigger starts a kernel thread, which a short-lived guest can do without. */
#define ARMING_DELAY_S 1
/* Wakes init once a second while programs wait for memory for a tenth of the time or more. */
#define TRIGGER "some 100000 1000000"
/* Pressure counts only while the page cache is at most this part of memory. */
#define CACHE_PART_MAX 5
/* What the kernel reads around a page fault. */
#define FAULT_BYTES (128 * KIB)

#define VMSTAT_BYTES 8192

struct guard {
    struct task task;
    int fd; /* A timer, and then the trigger. */
    struct pressure_spell spell;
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
        .is_writing = counter(vmstat, "\nnr_writeback ") > 0,
        .reread_bytes = page_bytes * counter(vmstat, "\nworkingset_refault_file "),
        .faulted_bytes = FAULT_BYTES * counter(vmstat, "\npgmajfault "),
        .scanned_bytes = page_bytes * counter(vmstat, "\npgscan_direct "),
        .freed_bytes = page_bytes * (counter(vmstat, "\npgsteal_direct ") +
                                     counter(vmstat, "\npgsteal_kswapd ")),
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

static void run_armed(struct task *task)
{
    struct guard *guard = CONTAINER_OF(task, struct guard, task);
    struct pressure_sample now;

    if (take_sample(&now) < 0 || !is_cache_squeezed(&now)) {
        guard->spell = (struct pressure_spell){0};
    } else if (pressure_spell_is_hopeless(&guard->spell, &now)) {
        /* The kernel picks the victim and logs it, as when it runs out by itself. */
        system_write(system_fd(SYSTEM_PROC), "sysrq-trigger", "f");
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
