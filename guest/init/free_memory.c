/*
 * Memory that init has allocated is of no use to anyone else, so the host may throw its content
 * away. Each batch is locked in place until the host has done that. It then stays allocated, so
 * that the next batch is other memory; but the kernel takes it back as soon as a program needs it.
 */
#include "guest/init/free_memory.h"

#include "base/pagemap.h"
#include "guest/init/init_loop.h"
#include "guest/init/system.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#define HUGE_PAGE_BYTES (2 * MIB)
#define FRAME_NUMBER    (BIT(55) - 1)
/* With "1", compaction would move locked pages, and give their place to another program. */
#define MOVES_LOCKED_PAGES "sys/vm/compact_unevictable_allowed"

struct held_memory {
    uint8_t *start;
    size_t length;
};

struct trimming {
    struct task task;
    struct channel channel;
    int pagemap_fd;
    uint64_t reserve_bytes;
    struct held_memory room, batch; /* The host may be discarding the batch at any moment. */
    char old_setting[4];
};

static bool is_trimming;
/* The last batch of a host that went away. It has surely finished when it comes again. */
static struct held_memory stranded;

static uint64_t free_bytes(void)
{
    struct sysinfo info;

    return sysinfo(&info) < 0 ? 0 : (uint64_t)info.freeram * info.mem_unit;
}

static uint64_t spare_bytes(const struct trimming *trimming)
{
    uint64_t bytes = free_bytes();

    return align_down(bytes - min_u64(bytes, trimming->reserve_bytes), HUGE_PAGE_BYTES);
}

static void add_range(struct wire_buffer *answer, uint64_t address, uint64_t length)
{
    if (length < TRIM_RANGE_MIN_BYTES)
        return;
    wire_add_number(answer, "range", address);
    wire_add_number(answer, "range", length);
}

static void add_ranges(const struct trimming *trimming, struct wire_buffer *answer)
{
    uint64_t page_bytes = (uint64_t)getpagesize(), start = 0, end = 0;
    uint64_t entries[PAGEMAP_BATCH];

    for (uint64_t page = 0; page < trimming->batch.length / page_bytes; page++) {
        if (page % PAGEMAP_BATCH == 0 &&
            !pagemap_read(trimming->pagemap_fd,
                          (uintptr_t)trimming->batch.start + page * page_bytes, entries))
            break;

        uint64_t entry = entries[page % PAGEMAP_BATCH];
        uint64_t address = (entry & FRAME_NUMBER) * page_bytes;
        if (!(entry & PAGEMAP_PRESENT) || address == 0)
            continue;
        if (address != end) {
            add_range(answer, start, end - start);
            start = address;
        }
        end = address + page_bytes;
    }
    add_range(answer, start, end - start);
}

static void let_go_of_batch(struct held_memory *batch)
{
    munlock(batch->start, batch->length);
    madvise(batch->start, batch->length, MADV_FREE);
    *batch = (struct held_memory){batch->start + batch->length};
}

/* Once the pages are there, the kernel must not gather them into huge ones elsewhere. */
static void take_batch(struct trimming *trimming, struct wire_buffer *answer)
{
    struct held_memory *batch = &trimming->batch;
    uint64_t left = (uint64_t)(trimming->room.start + trimming->room.length - batch->start);
    size_t length = min_u64(min_u64(left, spare_bytes(trimming)), TRIM_BATCH_BYTES);

    if (length == 0 || mlock(batch->start, length) < 0)
        return;
    madvise(batch->start, length, MADV_NOHUGEPAGE);
    batch->length = length;
    add_ranges(trimming, answer);
    wire_add_text(answer, "more", "1");
}

static void finish(struct trimming *trimming)
{
    struct held_memory room = trimming->room, batch = trimming->batch;
    uint8_t *after = batch.start + batch.length;

    /* A restored guest has a new monitor, which is discarding nothing. */
    if (batch.length == 0 || trimming->channel.was_restored) {
        munmap(room.start, room.length);
    } else {
        munmap(room.start, (size_t)(batch.start - room.start));
        munmap(after, (size_t)(room.start + room.length - after));
        stranded = batch;
    }
    if (trimming->old_setting[0] && !stranded.start)
        system_write(system_fd(SYSTEM_PROC), MOVES_LOCKED_PAGES, trimming->old_setting);
    close_fd(&trimming->pagemap_fd);
    trimming->task.is_finished = true;
    is_trimming = false;
}

static void run_trimming(struct task *task)
{
    struct trimming *trimming = CONTAINER_OF(task, struct trimming, task);
    struct channel *channel = &trimming->channel;
    struct wire_buffer answer = {0};
    struct frame request;

    channel_flush(channel);
    if (channel->output.length == 0 && channel_receive(channel, &request)) {
        let_go_of_batch(&trimming->batch);
        wire_begin(&answer, FRAME_OK);
        if (request.type == FRAME_TRIM && frame_text(&request, "take"))
            take_batch(trimming, &answer);
        /* Before the answer, so that the host's next command finds the memory free. */
        if (trimming->batch.length == 0)
            finish(trimming);
        channel_send(channel, &answer);
    }
    if (!task->is_finished && !channel_is_open(channel))
        finish(trimming);
    if (task->is_finished)
        channel_finish(channel);
    else
        task_watch(task, 0, channel->fd, channel->output.length > 0 ? POLLOUT : POLLIN);
}

/* Taking more than this reserve leaves would make the kernel drop its caches. */
static uint64_t reserve_bytes(void)
{
    char text[32] = "";

    system_read(system_fd(SYSTEM_PROC), "sys/vm/min_free_kbytes", text, sizeof(text));
    return strtoull(text, NULL, 10) * KIB * 3 / 2 + HUGE_PAGE_BYTES;
}

static int prepare(struct trimming *trimming, struct error *err)
{
    int proc_fd = system_fd(SYSTEM_PROC);
    char *setting = trimming->old_setting;

    trimming->reserve_bytes = reserve_bytes();
    trimming->pagemap_fd = openat(proc_fd, "self/pagemap", O_RDONLY | O_CLOEXEC);
    if (trimming->pagemap_fd < 0)
        return error_host(err, "its kernel does not say where memory lies "
                               "(CONFIG_PROC_PAGE_MONITOR): %m");
    if (system_read(proc_fd, MOVES_LOCKED_PAGES, setting, sizeof(trimming->old_setting)) < 0
            ? errno != ENOENT
            : system_write(proc_fd, MOVES_LOCKED_PAGES, "0") < 0)
        return error_host(err, "cannot keep its kernel from moving pages: %m");

    size_t length = spare_bytes(trimming) + HUGE_PAGE_BYTES;
    uint8_t *start = mmap(NULL, length, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return error_host(err, "cannot take its free memory: %m");
    trimming->room = (struct held_memory){start, length};
    trimming->batch.start = start + (-(uintptr_t)start & (HUGE_PAGE_BYTES - 1));
    madvise(start, length, MADV_HUGEPAGE);
    return madvise(start, length, MADV_DONTFORK) < 0
               ? error_host(err, "its kernel lacks madvise (CONFIG_ADVISE_SYSCALLS): %m")
               : 0;
}

int free_memory_start(struct channel *channel, struct error *err)
{
    if (is_trimming)
        return error_config(err, "it is being trimmed already");
    if (stranded.start)
        munmap(stranded.start, stranded.length);
    stranded = (struct held_memory){0};

    struct trimming *trimming = task_create(sizeof(*trimming), run_trimming);
    if (!trimming)
        return error_host(err, "the guest has too many commands and connections");
    if (prepare(trimming, err) < 0) {
        finish(trimming);
        return -1;
    }
    is_trimming = true;
    trimming->channel = channel_take(channel);
    channel_send_number(&trimming->channel, FRAME_OK, "free_bytes", free_bytes());
    return 0;
}
